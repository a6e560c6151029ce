"""The lens stage."""
