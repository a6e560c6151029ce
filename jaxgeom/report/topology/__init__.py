"""The sections on attention topology and guided decoding."""
