"""GUDHI, which is not installed with jaxgeom on ARM Linux because it has no wheel there."""

from importlib.util import find_spec

from jaxgeom.errors import JaxgeomError


def require_gudhi() -> None:
    if find_spec("gudhi") is None:
        raise JaxgeomError(
            "The topology of attention needs GUDHI, which is not installed; `pip install gudhi`, "
            "or on ARM Linux, where it has no wheel, build it from source or use an x86 machine."
        )
