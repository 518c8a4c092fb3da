"""The fused heads on episodes that are given as row numbers, and may be uneven."""
