"""The lens stage of a run. Of the model, only the head and the final norm are loaded."""

from pathlib import Path

import numpy as np

from jaxgeom import tasks
from jaxgeom.analysis.lens.leads import UNREAD, Seen, summarise_lens
from jaxgeom.analysis.lens.options import LensOptions
from jaxgeom.analysis.lens.result import Lens
from jaxgeom.chains.views import RunView, require_stored
from jaxgeom.compilation import use_compilation_cache
from jaxgeom.errors import JaxgeomError, option
from jaxgeom.options import takes
from jaxgeom.pipeline.collection.setup import Setup
from jaxgeom.pipeline.counting import Counting
from jaxgeom.pipeline.forks.chain import stated_at
from jaxgeom.pipeline.lens.head import LensHead
from jaxgeom.store.origin import Input, Origin
from jaxgeom.store.provenance import claim
from jaxgeom.store.regrading import example_of
from jaxgeom.store.run import Run
from jaxgeom.store.view import View
from jaxgeom.tasks.answers import first_token
from jaxgeom.tasks.kinds import kind_of

_CHAINS_AT_ONCE = 256  # whose answers' states wait for one pass over the whole head


@takes(LensOptions)
def lens(run: str | Path | Run, options: LensOptions) -> Lens:
    """Find at which layer and step each chain's answer first leads, and save results/lens.json.

    Args:
      run: A run, or its folder. Of inner layers that it pooled over whole chains, h_0 is read.
      {LensOptions}

    Returns:
      How often the answer leads, beside other chains' answers, and a `table` of the chains.

    Example:
      found = jaxgeom.lens("runs/deep")
      print(found.leads["start"], found.table[["id", "first_step", "first_layer"]])
    """
    import pandas as pd

    use_compilation_cache()
    run = Run(run)
    _require_answers(run)
    view, stored = View(unit=options.unit), run.manifest["identity"].get("layers") or []
    for layer in () if _pools_whole_chains(run) else stored:
        require_stored(run, View(layer, view.unit).of(run.manifest))
    setup = Setup.of(run, options.model)
    layers = [*(each for each in stored if each < setup.config.layers), setup.config.layers]
    answers, rivals = _first_tokens(run, setup)
    origin = Origin((Input.of(run),), {"unit": options.unit})
    with claim(run.path, [Lens.stage], origin):
        head, steps = LensHead(setup, layers, rivals), RunView(run, view)
        chains, shares = list[Seen](), list[np.ndarray]()
        places, order = {token: place for place, token in enumerate(rivals)}, list(answers)
        with Counting("chains", len(answers)) as progress:
            for start in range(0, len(order), _CHAINS_AT_ONCE):
                writing = {}
                for index in order[start : start + _CHAINS_AT_ONCE]:
                    seen, share, state = _read(setup, steps, head, index, answers[index], places)
                    if state is not None:
                        writing[len(chains)] = state
                    chains.append(seen)
                    shares.append(share)
                    progress.add()
                tokens = head.likeliest(np.stack([*writing.values()])) if writing else ()
                for row, by_layer in zip(writing, tokens, strict=True):
                    likeliest = np.array([places.get(token, -1) for token in by_layer.tolist()])
                    chains[row] = chains[row]._replace(likeliest=likeliest)
        names = ("example", "sample", "id", "answer", "correct")
        table = pd.DataFrame({x: [getattr(run.records[i], x) for i in order] for x in names})
        table = table.assign(answer_token=list(answers.values()), answer_share=shares)
        excluded = len(run) - len(chains)
        result = summarise_lens(
            chains,
            table,
            layers,
            len(rivals),
            unit=view.unit,
            excluded=excluded,
            pooled=_pools_whole_chains(run) and len(layers) > 1,
        )
        result.save(run.path, origin)
    return result


def _pools_whole_chains(run: Run) -> bool:
    identity = run.manifest["identity"]
    return bool(identity.get("pool_layers") and not identity.get("pool_by"))


def _require_answers(run: Run) -> None:
    task = tasks.TASKS.get(run.about.task)
    if task and task.answer_kind == "code":
        raise JaxgeomError(
            f"The answers of {run.path} are programs, which no one token stands for; use a run of "
            "a task with short answers."
        )
    if not len(run):
        raise JaxgeomError(f"{run.path} holds no chains yet; collect some first.")
    if not any(record.answer for record in run.records):
        raise JaxgeomError(
            f"No chain of {run.path} has an answer to look for; make the run with an answer column "
            f"or a {option('delimiter')}."
        )


def _first_tokens(run: Run, setup: Setup) -> tuple[dict[int, int], list[int]]:
    """That of each chain's answer, by the chain's index; and those with the golds', sorted."""
    tokenizer, task = setup.tokenizer, setup.task
    answers, rivals = {}, set()
    for index, (record, length) in enumerate(zip(run.records, run.lengths, strict=True)):
        gold = kind_of(task, example_of(task, record))[1]
        own, right = (first_token(tokenizer, task, each) for each in (record.answer, gold))
        if own is not None and length:
            answers[index] = own
        rivals |= {each for each in (own, right) if each is not None}
    if len(rivals) < 2 or not answers:
        raise JaxgeomError(
            f"All answers of {run.path} begin with one token, which has no rival to lead; use a "
            "run with more prompts."
        )
    return answers, sorted(rivals)


def _read(
    setup: Setup, steps: RunView, head: LensHead, index: int, token: int, places: dict[int, int]
) -> tuple[Seen, np.ndarray, np.ndarray | None]:
    """The chain's leaders, its answer's share at each token, and the layers that write it."""
    run, identity = steps.run, steps.run.manifest["identity"]
    chain, ends = run[index], steps.ends(index)
    stated = stated_at(setup, chain.record, chain.tokens)
    before = ends <= (len(chain.tokens) if stated is None else stated)
    rows, writing, unread = steps.rows(index, chain.states, "token")[:, None], None, 0
    if inner := sum(layer < setup.config.layers for layer in identity.get("layers") or ()):
        kept, unit = run.layer_states(index)[:, :inner], identity.get("pool_by", "token")
        if _pools_whole_chains(
            run
        ):  # A chain's mean holds the answer itself, so it is no evidence.
            pooled, unit, unread = np.repeat(kept[:1], len(rows), axis=0), "chain", inner
        else:
            pooled = steps.rows(index, kept.reshape(len(kept), -1), unit)
        rows = np.concatenate([pooled.reshape(len(rows), inner, -1), rows], axis=1)
        if unit == "token" and stated is not None and chain.tokens[stated] == token:
            writing = np.concatenate([kept[stated], chain.states[stated, None]], dtype=np.float32)
    leaders = head.leaders(rows[before])
    leaders[1:, :unread] = UNREAD
    seen = Seen(places[token], chain.record.prompt_hash, leaders, ends[before], len(chain.tokens))
    return seen, head.share(chain.states, places[token]), writing
