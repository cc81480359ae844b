"""What is read out of a simulation: critical path, idle causes, savings and the graph."""
