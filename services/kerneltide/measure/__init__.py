"""One module for each question about a window: its timeline, steps, kernels and so on."""
