"""The values that every stage shares. Nothing here imports another part of kerneltide."""
