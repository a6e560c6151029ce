"""Putting an operator's prediction in place of the state before the answer."""
