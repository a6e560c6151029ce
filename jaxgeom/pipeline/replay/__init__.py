"""`replay`: the trajectories of texts that were written elsewhere."""
