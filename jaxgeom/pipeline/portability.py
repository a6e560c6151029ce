"""The portability stage: does this machine give the stored answers, and how fast?"""

import platform
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path

import jax

from jaxgeom.engine import hosts
from jaxgeom.errors import notices
from jaxgeom.portability import kernel_checks, model_checks
from jaxgeom.portability.checks import load_references, run_check
from jaxgeom.portability.result import Machine, Portability
from jaxgeom.store.origin import Origin
from jaxgeom.store.provenance import claim

_LIBRARIES = ("jaxgeom", "jax", "jaxlib", "flax", "optax", "numpy")


def host_folder(out: Path) -> Path:
    """Each of several hosts has devices of its own to answer for."""
    return out if hosts.is_first() else out / f"host-{jax.process_index()}"


def check_portability(out: Path, across_hosts: bool = False) -> Portability:
    """Run every check, and save its error and times in this host's folder.

    With `across_hosts`, which every host must then give, the decoder spans all their devices.
    """
    references, out = load_references(), host_folder(out)
    devices = jax.devices() if across_hosts else jax.local_devices()
    machine = Machine(
        backend=jax.default_backend(),
        runtime=devices[0].client.platform_version,
        devices=[device.device_kind for device in devices],
        system=platform.platform(),
        python=platform.python_version(),
        libraries={library: version(library) for library in _LIBRARIES},
    )
    with hosts.together() if across_hosts else hosts.apart(), ExitStack() as held:
        with hosts.all_or_none():
            held.enter_context(claim(out, ["portability"]))
        notices.info(f"Checking {len(machine.devices)} {machine.backend} device(s)")
        checks = [*kernel_checks.kernel_checks()]
        checks += model_checks.model_checks(references["tokens"], devices)
        outcomes = [outcome for check in checks for outcome in run_check(check, references)]
        passed = all(each.passed for each in outcomes)
        result = Portability(passed, machine, kernel_checks.plain_product_errors(), outcomes)
        result.save(out, Origin())
    return result
