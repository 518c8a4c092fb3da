"""The jobs of bench.speed.ops. Each module holds one `JOB`, and is found without being listed."""
