"""Training one network on Lightning Fabric, with exact resume."""
