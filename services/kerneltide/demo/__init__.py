"""A simulated training job, for trying the product and for tests and benchmarks."""
