"""The detector: slow kernels, slow GPUs and stragglers."""
