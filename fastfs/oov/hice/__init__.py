"""The HiCE model, its training and its adaptation."""
