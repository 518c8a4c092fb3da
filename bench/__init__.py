"""Benchmarks of fastfs against plain PyTorch. See docs/profiling.md."""
