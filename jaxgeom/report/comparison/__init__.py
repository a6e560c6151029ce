"""The section on a comparison of runs."""
