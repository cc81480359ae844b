"""One module for each kind of problem. `measure/advice/registry.py` lists their rules."""
