"""New tokens for a transformer, with rows that are inferred from spelling and example sentences."""
