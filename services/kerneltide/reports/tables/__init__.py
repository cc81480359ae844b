"""The output of `report` and `compare`: one document, written in any of several formats."""
