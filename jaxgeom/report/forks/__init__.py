"""The forks on the page."""
