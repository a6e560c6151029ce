"""The options of a collection, which several commands and the presets share."""

import os
from collections.abc import Callable, Mapping
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

from typer import Context, Exit, Option

from jaxgeom.pipeline.collection.settings import Collection

Model = Annotated[str | None, Option(metavar="ID_OR_DIR", help="A hub id or a model folder.")]
Data = Annotated[
    Path | None,
    Option(
        metavar="FILE",
        help="Rows as JSONL, JSON, CSV, TSV, .txt, .xlsx or Parquet, in place of the hub's.",
    ),
]
TASK_NAMES = "prompts, synthetic, gsm8k, math, scotus, casehold, gpqa, arc or humaneval"
Task = Annotated[str | None, Option(help=f"{TASK_NAMES}.")]
Delimiter = Annotated[str | None, Option(help="The text that precedes the answer.")]
Limit = Annotated[int | None, Option(metavar="N", help="Use only N examples.")]
MaxNewTokens = Annotated[int | None, Option(metavar="N", help="The longest chain.")]
MaxPromptTokens = Annotated[
    int | None, Option(metavar="N", help="Cut long documents so that a prompt fits N tokens.")
]
Samples = Annotated[int | None, Option(metavar="N", help="Sampled chains per prompt.")]
Temperature = Annotated[float | None, Option(help="Sample at this temperature; 0 is greedy.")]
Seed = Annotated[int | None, Option(help="Seeds sampling, subsets and synthetic problems.")]
Steps = Annotated[
    list[int] | None, Option(metavar="N", help="Steps of a synthetic problem; repeat to mix.")
]
ExecuteCode = Annotated[
    bool | None,
    Option("--execute-code", help="Grade code by running it, with your rights and no sandbox."),
]
Dtype = Annotated[str | None, Option(help="float32 (on a CPU) or bfloat16 (on accelerators).")]
MeshShape = Annotated[
    str | None, Option(metavar="DATAxMODEL", help="By default, the one that holds most chains.")
]
BatchSize = Annotated[
    int | None, Option(metavar="N", help="At most N chains at once; by default, what fits.")
]
Layers = Annotated[
    str | None, Option(metavar="all|0,4,8", help="Also keep these layers' states, per token.")
]
PoolLayers = Annotated[
    bool | None, Option("--pool-layers", help="Keep only each layer's start and mean state.")
]
Coordinator = Annotated[
    str | None,
    Option(metavar="auto|ADDRESS:PORT", help="Run on several hosts; auto asks SLURM or the pod."),
]
Hosts = Annotated[int | None, Option(metavar="N", help="How many hosts, with an ADDRESS.")]
HostIndex = Annotated[int | None, Option(metavar="I", help="Which of them this is, from 0.")]
DryRun = Annotated[
    bool, Option("--dry-run", help="Say whether it fits, without weights or the data set.")
]
DeviceMemory = Annotated[
    float | None,
    Option(metavar="GB", help="The most to use of each device; a dry run's card size."),
]


_DECODING_OPTIONS = {
    "delimiter": Delimiter,
    "limit": Limit,
    "max_new_tokens": MaxNewTokens,
    "max_prompt_tokens": MaxPromptTokens,
    "samples": Samples,
    "temperature": Temperature,
    "seed": Seed,
    "steps": Steps,
    "execute_code": ExecuteCode,
    "layers": Layers,
    "pool_layers": PoolLayers,
    "dtype": Dtype,
    "mesh": MeshShape,
    "batch_size": BatchSize,
    "device_memory": DeviceMemory,
    "coordinator": Coordinator,
    "hosts": Hosts,
    "host_index": HostIndex,
}


def with_decoding_options(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer, in place of a command's `**_`, the options above that it does not declare."""
    *own, _ = signature(command).parameters.values()
    names = {parameter.name for parameter in own}
    added = [
        Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in _DECODING_OPTIONS.items()
        if name not in names
    ]
    vars(command)["__signature__"] = Signature([*own, *added])
    return command


def planned_only(runs: Mapping[Path, Collection], dry_run: bool) -> bool:
    """Print each folder's plan if a dry run is asked for. Unless all fit, exit with status 1."""
    if not dry_run:
        if any(settings.device_memory for settings in runs.values()):
            os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or JAX takes the card
        return False

    from jaxgeom.cli.terminal import print_blocks
    from jaxgeom.pipeline.collection import dry_run as planning

    plans = []
    for out, settings in runs.items():
        plans.append(planning.dry_run(settings, out))
        print_blocks("Plan" if len(runs) == 1 else f"Plan: {out.name}", plans[-1].blocks)
    fitting, disk = sum(plan.fits for plan in plans), sum(plan.disk for plan in plans) / 1e9
    if len(runs) > 1:
        print(
            f"{fitting} of {len(runs)} runs fit. Together they need up to {disk:,.2f} GB of disk."
        )
    if fitting < len(runs):
        raise Exit(1)
    return True


def given_options(context: Context) -> dict[str, Any]:
    """The fields of `Collection` that the command line sets."""
    return {
        name: value
        for name, value in context.params.items()
        if name in Collection.__dataclass_fields__ and value not in (None, (), [])
    }
