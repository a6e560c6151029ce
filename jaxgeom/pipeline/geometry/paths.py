"""The paths stage: save what the report's chain browser shows, so that it needs no states."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxgeom.analysis.geometry.result import Paths
from jaxgeom.analysis.geometry.table import GIVEN
from jaxgeom.chains.views import RunView
from jaxgeom.errors import DamagedFile, JaxgeomError, notices
from jaxgeom.store.origin import Input, Origin
from jaxgeom.store.provenance import Standing, claim, run_of, saved_view
from jaxgeom.store.run import Run, shard_paths
from jaxgeom.store.view import DEFAULT, View
from jaxgeom.store.writer import FolderInUse

if TYPE_CHECKING:
    from tokenizers import Tokenizer

    from jaxgeom.analysis.trajectories import Trajectories

_RECORD_FIELDS = ("prompt", "text", "gold", "answer", "answer_forced")


def save_paths(
    states: "Run | Trajectories",
    folder: Path,
    *,
    ids: Sequence[str] = (),
    seed: int = 0,
    source: Input | None = None,
    view: View = DEFAULT,
) -> None:
    """Write results/paths.json and .parquet. The chains with these `ids` are among those kept.

    `source` is the file that `Trajectories` were read from.
    """
    # Here, because `jaxgeom report` needs JAX only if it has to trace the paths again.
    import pandas as pd

    from jaxgeom.analysis.geometry.paths import choose_chains, trace_paths
    from jaxgeom.analysis.trajectories import Trajectories

    chains = Trajectories.from_run(states, **vars(view)) if isinstance(states, Run) else states
    names = chains.ids
    if unknown := set(ids) - set(names):
        raise JaxgeomError(
            f"No chain has the id {min(unknown)!r}; this run's ids look like {names[0]!r}."
        )
    wanted = [index for index, name in enumerate(names) if name in ids]
    chosen = choose_chains(chains, wanted, seed)
    traced, shares = trace_paths(chains, chosen, seed)
    given = {name: chains.columns[name] for name in GIVEN if name in chains.columns} | {"id": names}
    rows: list[dict[str, Any]] = [
        {"chain": index, **{name: values[index] for name, values in given.items()}, **steps}
        for index, steps in traced.items()
    ]
    if isinstance(states, Run):
        source = source or Input.of(states)
        tokenizer = _local_tokenizer(states.manifest["identity"])
        seen = RunView(states, view)
        rows = [row | _words(seen, row["chain"], tokenizer) for row in rows]
    pathless = len({*np.flatnonzero(chains.lengths < 2), *chosen} - traced.keys())
    result = Paths(len(chains), pathless, len(rows), list(ids), shares, table=pd.DataFrame(rows))
    inputs, options = (source or Input("memory", "arrays"),), {"ids": list(ids), "seed": seed}
    replace(result, view=chains.view).save(folder, Origin(inputs, options, view=view))


def refresh_paths(folder: Path, ids: Sequence[str] = ()) -> None:
    """Trace a run whose saved paths are missing, damaged, stale or not of these `ids`."""
    if not ids and not shard_paths(folder):
        return
    run = Run.open(run_of(folder))
    with suppress(DamagedFile):
        if not ids and "paths" in Standing(folder, run).current:
            Paths.read(folder)
            return
    try:
        with claim(folder, ["paths"]):
            save_paths(run, folder, ids=ids, view=saved_view(folder) or DEFAULT)
    except FolderInUse:
        if ids:
            raise
        # The rest of the page needs no lock, so a run can be reported while it is collected.
        notices.warning(f"The chain browser waits for the process that writes to {folder}.")


def _words(seen: RunView, index: int, tokenizer: "Tokenizer | None") -> dict[str, Any]:
    """The text, and the mean log-probability and entropy, of each of a chain's steps."""
    run, ends = seen.run, seen.ends(index)
    record, tokens = run.records[index], run.tokens(index)[1]
    logprobs, entropies = run.token_scores(index)

    def by_step(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values[: ends[-1]], ends[:-1]) / np.diff(ends).astype("f4")

    pieces = tokenizer and token_pieces(tokenizer, tokens.tolist(), record.text)
    return {
        **{name: getattr(record, name) for name in _RECORD_FIELDS},
        **({"tokens": seen.tokens(index)} if seen.view.unit == "token" else {}),
        "logprob": by_step(logprobs),
        **({} if entropies is None else {"entropy": by_step(entropies)}),
        "pieces": pieces and ["".join(pieces[start:stop]) for start, stop in pairwise(ends)],
    }


def _local_tokenizer(identity: Mapping[str, Any]) -> "Tokenizer | None":
    """The run's tokenizer if it is on this disk: analysis must work offline, without the model."""
    from huggingface_hub import try_to_load_from_cache
    from tokenizers import Tokenizer

    model, name = identity["model"], "tokenizer.json"
    # tokenizers raises a bare Exception for a file that is missing or damaged.
    with suppress(Exception):
        if Path(model).is_dir():
            return Tokenizer.from_file(str(Path(model, name)))
        if cached := try_to_load_from_cache(model, name, revision=identity["revision"]):
            return Tokenizer.from_file(cached)
    return None


def token_pieces(tokenizer: "Tokenizer", tokens: list[int], text: str) -> list[str] | None:
    """The characters that each token adds, or None if this tokenizer did not write `text`.

    A character that is spread over several tokens goes to the last of them.
    """
    # A chain's text ends before its stop text.
    if not tokenizer.decode(tokens, skip_special_tokens=True).startswith(text):
        return None
    pieces, context, done = [], 0, 0
    for end in range(1, len(tokens) + 1):
        # With the piece before it, since decoders drop the space that starts a text.
        before, after = (tokenizer.decode(tokens[context:stop], False) for stop in (done, end))
        if after.endswith("\N{REPLACEMENT CHARACTER}") and end < len(tokens):
            pieces.append("")
        else:
            pieces.append(after[len(before) :])
            context, done = done, end
    return pieces
