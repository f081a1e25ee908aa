"""Deployment kits: one archive that installs edge-cl on a board without a network."""
