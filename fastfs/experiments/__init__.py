"""Experiments on episodes: a task, fitting a method to it, testing it, and the record of a run."""
