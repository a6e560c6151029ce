"""Adding a direction to the states while chains are written."""
