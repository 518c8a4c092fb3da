"""Testing a model on episodes, and the statistics of the result."""
