"""Leave-one-out ridge predictions for one penalty."""
