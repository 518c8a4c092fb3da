"""The representations and learners that the signatures paper compares with."""
