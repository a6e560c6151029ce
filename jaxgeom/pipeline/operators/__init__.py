"""Training endpoint operators, and answering with them."""
