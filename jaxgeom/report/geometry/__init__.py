"""The sections on geometry and layers, and the chain browser."""
