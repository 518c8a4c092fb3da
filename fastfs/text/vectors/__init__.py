"""Word vectors: tables in memory, and their sources on disk."""
