"""The class-specific token signal t(w)."""
