"""The statistics, on arrays and callables only."""
