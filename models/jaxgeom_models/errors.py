"""The error raised for a model that cannot be used."""

from jaxgeom_kernels.errors import JaxgeomError


class ModelError(JaxgeomError):
    """A checkpoint is unreachable, damaged or unsupported; the message names the remedy."""
