"""The portability stage: does this machine give the stored answers, and how fast?"""

import platform
from importlib.metadata import version
from pathlib import Path

import jax

from jaxgeom.errors import notices
from jaxgeom.portability import kernel_checks, model_checks
from jaxgeom.portability.checks import load_references, run_check
from jaxgeom.portability.result import Machine, Portability
from jaxgeom.store.origin import Origin
from jaxgeom.store.provenance import claim

_LIBRARIES = ("jaxgeom", "jax", "jaxlib", "flax", "optax", "numpy")


def check_portability(out: Path) -> Portability:
    """Run every check, and save its error and times."""
    references, devices = load_references(), jax.devices()
    machine = Machine(
        backend=jax.default_backend(),
        runtime=devices[0].client.platform_version,
        devices=[device.device_kind for device in devices],
        system=platform.platform(),
        python=platform.python_version(),
        libraries={library: version(library) for library in _LIBRARIES},
    )
    with claim(out, ["portability"]):
        notices.info(f"Checking {len(machine.devices)} {machine.backend} device(s)")
        checks = [*kernel_checks.kernel_checks(), *model_checks.model_checks(references["tokens"])]
        outcomes = [outcome for check in checks for outcome in run_check(check, references)]
        passed = all(each.passed for each in outcomes)
        result = Portability(passed, machine, kernel_checks.plain_product_errors(), outcomes)
        result.save(out, Origin())
    return result
