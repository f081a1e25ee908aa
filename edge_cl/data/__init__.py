"""Images, folders of them, and data sets."""
