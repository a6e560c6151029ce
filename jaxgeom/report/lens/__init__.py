"""The logit lens on the page."""
