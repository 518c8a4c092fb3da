"""Samplers, which draw episodes or read them from a list."""
