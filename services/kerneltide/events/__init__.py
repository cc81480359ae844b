"""The values that the stages share, the registry of losses and the vendor table."""
