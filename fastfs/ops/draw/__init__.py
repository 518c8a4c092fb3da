"""Episode drawing."""
