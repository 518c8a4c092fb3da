"""Fused evaluation of fixed features."""
