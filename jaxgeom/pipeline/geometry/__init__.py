"""`analyze`: the geometry, layers and paths of a run or an array file."""
