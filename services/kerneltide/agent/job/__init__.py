"""What runs inside the profiled process.

These modules import only the standard library, and PyTorch once the job has: under
`kerneltide agent -- COMMAND` the job's Python need not have any of our dependencies.
"""
