"""Gives the kernels of CUDA and HIP graph launches their operators."""
