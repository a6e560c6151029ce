"""Decoding prompts into a run folder."""
