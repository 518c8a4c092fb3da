"""The baselines that only the benchmarks use. The batched ones are in fastfs.profiling.plain."""
