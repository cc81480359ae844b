"""The points of the graph: one lane for each host thread and each GPU stream."""
