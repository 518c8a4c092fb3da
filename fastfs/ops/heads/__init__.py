"""The iterative heads that have a fused kernel: logistic regression, soft k-means and TIM."""
