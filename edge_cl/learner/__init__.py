"""The public `Learner`: a model, the loop and a STATE, joined."""
