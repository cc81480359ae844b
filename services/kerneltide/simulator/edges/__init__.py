"""The rules that find what each point of the graph waited for."""
