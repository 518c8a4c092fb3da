"""Data files: bytes and lines, tables, documents, class splits and named data sets."""
