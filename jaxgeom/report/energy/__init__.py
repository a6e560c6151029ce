"""The sections on energy and the classifier."""
