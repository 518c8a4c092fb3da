"""The baselines for unseen words, and the tasks that score them."""
