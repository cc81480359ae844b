"""The built-in formulas, a module for each kind of operator. `formulas.py` looks them up."""
