"""Which view and measure tells right from wrong replies to one prompt, on held-out prompts."""
