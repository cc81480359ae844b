"""How close operators come to what their GPU can do. docs/efficiency.md has the formulas."""
