"""The section on endpoint operators."""
