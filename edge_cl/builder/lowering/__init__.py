"""Each node of a network as builtin ops, forward and backward. `passes.OPS` is the table."""
