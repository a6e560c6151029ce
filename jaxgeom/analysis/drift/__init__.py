"""The same chains in two precisions, measure by measure."""
