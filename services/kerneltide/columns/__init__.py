"""Tables of NumPy columns, and the array steps that work on them."""
