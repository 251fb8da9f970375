"""Correcting labels in any flat labelling tool: views go out, and boxes come back to the sphere."""
