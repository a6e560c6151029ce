"""Two models that each read the text of both: which part of a difference is the text's."""
