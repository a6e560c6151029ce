"""The `portability` preset: does this machine give the stored answers, and how fast?"""

import platform
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

from jaxgeom.errors import JaxgeomError
from jaxgeom.pipeline.settings import Collection

_LIBRARIES = ("jaxgeom", "jax", "jaxlib", "flax", "optax", "numpy")


def portability_experiment(_: Collection, out: Path) -> None:
    """Run every check and save its error and times; then raise if any failed."""
    from jaxgeom.portability.checks import load_references, run_check
    from jaxgeom.portability.kernel_checks import kernel_checks, plain_product_errors
    from jaxgeom.portability.model_checks import model_checks
    from jaxgeom.report.page import show
    from jaxgeom.store.origin import Origin
    from jaxgeom.store.provenance import claim
    from jaxgeom.store.results import write_result

    machine, references = _machine(), load_references()
    with claim(out, ["portability"]):
        print(f"Checking {len(machine['devices'])} {machine['backend']} device(s)", file=sys.stderr)
        checks = [*kernel_checks(), *model_checks(references["tokens"])]
        outcomes = [outcome for check in checks for outcome in run_check(check, references)]
        failed = [f"{each.name} ({each.setting})" for each in outcomes if not each.passed]
        result = {
            "passed": not failed,
            "machine": machine,
            "plain_product_errors": plain_product_errors(),
            "checks": outcomes,
        }
        write_result(out, "portability", result, origin=Origin())
        show(out, "portability")
    if failed:
        raise JaxgeomError(
            f"{len(failed)} of {len(outcomes)} checks failed, the first being {failed[0]}; do not "
            "rely on this machine's results until it passes, with another JAX version or backend."
        )


def _machine() -> dict[str, Any]:
    import jax

    return {
        "backend": jax.default_backend(),
        "runtime": jax.devices()[0].client.platform_version,
        "devices": [device.device_kind for device in jax.devices()],
        "system": platform.platform(),
        "python": platform.python_version(),
        "libraries": {library: version(library) for library in _LIBRARIES},
    }
