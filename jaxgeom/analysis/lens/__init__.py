"""The logit lens: where in a chain and in the model its answer leads."""
