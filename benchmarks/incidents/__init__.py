"""Real PyTorch jobs with an injected fault, recorded once and backtested many times."""
