"""`drift`: how far a run's quantisation moved its states and its measures."""
