"""What is asked of a fit afterwards: its diagnosis, its predictions, and its side of a comparison."""
