"""Play a data set as a stream, through the same loop that a device runs, and compare strategies."""
