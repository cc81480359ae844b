"""What to fix first: rules that propose a change, and the ranked list of their simulated gains."""
