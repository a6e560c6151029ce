"""Intervals, tests and the one function that turns a test into a verdict."""
