"""How well operators predict a chain's end, against their baselines and controls."""
