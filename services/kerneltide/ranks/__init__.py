"""What only the ranks of a job together can tell: matched collectives and stragglers."""
