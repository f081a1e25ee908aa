"""Bundles, the backends that run them, and export."""
