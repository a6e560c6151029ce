"""Comparing runs, and studies of several models and tasks."""
