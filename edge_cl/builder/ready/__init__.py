"""The networks of the ready models, written with timm's names for their weights."""
