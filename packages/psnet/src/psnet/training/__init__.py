"""Training on Lightning Fabric, and the paper's experiments."""
