"""Tiny models, data sets and files in place of those that the examples name."""

import json
import shutil
import sys
import zlib
from functools import cache
from types import SimpleNamespace

import numpy as np
import pandas as pd
from safetensors.numpy import save_file

from jaxgeom.pipeline.collection.settings import Collection
from jaxgeom.tasks import TASKS, synthetic
from jaxgeom_models.decoder_config import KNOWN_MODELS

ROWS, NEW_TOKENS = 48, 40
HUB_ROW = {
    "gsm8k": lambda n: {"question": f"What is {n} and 2?", "answer": f"#### {n + 2}"},
    "math": lambda n: {"problem": f"Halve {2 * n}.", "answer": str(n)},
    "scotus": lambda n: {"text": f"In case {n} we affirm.", "label": n % 13},
    # Contexts that differ enough for a random model to give several answers, as probes need.
    "casehold": lambda n: {
        "context": f"See {n} {'jkqz'[n % 4] * 300}",
        "endings": [*"vwxyz"],
        "label": n % 5,
    },
    "gpqa": lambda n: {
        "Question": f"What is element {n}?",
        "Correct Answer": "right",
        **{f"Incorrect Answer {other}": f"wrong {other}" for other in (1, 2, 3)},
    },
    "arc": lambda n: {
        "question": f"What is water at {n} degrees?",
        "choices": {"text": ["ice", "liquid"], "label": ["A", "B"]},
        "answerKey": "AB"[n % 2],
    },
    "humaneval": lambda n: {"prompt": f"def f{n}():\n", "test": "t", "entry_point": f"f{n}"},
}


class Split(list):
    def select(self, indices):
        return [self[index] for index in indices]


def rows(task, first=0):
    return Split(map(HUB_ROW[task], range(first, first + ROWS)))


def even_attention(weights):
    """The homology of random attention would take most of the examples' time."""
    for name in weights:
        if "q_proj" in name:
            weights[name] *= 0


def write_files(folder, decoder, planted_chains):
    """What the pages take the reader to have."""
    chains = [vars(chain) | {"id": str(n)} for n, chain in enumerate(planted_chains[:96])]
    for name, content in {
        "gsm8k": rows("gsm8k"),
        "arc": rows("arc"),
        "opinions": rows("scotus"),
        "casehold": rows("casehold"),
        "held_out": rows("casehold", first=ROWS),
        "chains": chains,
    }.items():
        (folder / f"{name}.jsonl").write_text("\n".join(map(json.dumps, content)))
    prompts = {"prompt": [f"What is {n} and 2?" for n in range(ROWS)], "answer": range(2, ROWS + 2)}
    pd.DataFrame(prompts).to_csv(folder / "prompts.csv", index=False)
    walks = np.random.default_rng(0).normal(size=(ROWS, 24, 40)).cumsum(1, np.float32)
    save_file({"states": walks}, folder / "states.safetensors")
    shutil.copytree(decoder, folder / "path/to/model")


def replace_the_hub(patch, make_model, bert, chains_file):
    @cache
    def model(name):
        return bert if "bert" in name else make_model(zlib.crc32(name.encode()), even_attention)

    def load_dataset(*where, split):
        return rows(next(task.name for task in TASKS.values() if task.hub == (*where, split)))

    patch.setattr("huggingface_hub.repo_info", lambda *_, **__: None)
    patch.setattr("huggingface_hub.snapshot_download", lambda name, **_: model(name))
    patch.setitem(sys.modules, "datasets", SimpleNamespace(load_dataset=load_dataset))
    patch.setattr("jaxgeom.chains.eobqa.download_eobqa", lambda folder: chains_file)
    for name in list(KNOWN_MODELS):  # or the real shapes would be refused as too large
        patch.delitem(KNOWN_MODELS, name)


def shorten_collections(patch):
    check, generate = Collection.__post_init__, synthetic.synthetic_examples

    def shortened(settings):
        check(settings)
        for name, most in {"max_new_tokens": NEW_TOKENS, "samples": 2}.items():
            object.__setattr__(settings, name, min(getattr(settings, name), most))

    patch.setattr(Collection, "__post_init__", shortened)
    patch.setattr(synthetic, "synthetic_examples", lambda n, *rest: generate(min(n, ROWS), *rest))
