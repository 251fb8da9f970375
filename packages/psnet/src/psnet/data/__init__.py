"""Data sets in their real layouts, as one kind of example."""
