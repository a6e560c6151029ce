"""Every per-chain measure of a run against its grades."""
