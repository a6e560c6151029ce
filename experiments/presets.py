"""The papers' experiments, with their models, data and sizes."""

from dataclasses import replace

from experiments.workflows import (
    Preset,
    geometry_experiment,
    guided_experiment,
    obqa_experiment,
    portability_experiment,
    solutions_experiment,
    topology_experiment,
)
from jaxgeom.pipeline.collection.settings import HOSTS, Collection
from jaxgeom.pipeline.comparison.plan import StudyPlan

SMALL_LLAMA = "HuggingFaceTB/SmolLM2-135M-Instruct"
LLAMAS = {"8b": "meta-llama/Meta-Llama-3-8B-Instruct", "70b": "meta-llama/Llama-3.1-70B-Instruct"}

# domain: (task, its name in the paper, examples)
DOMAINS = {
    "law": ("scotus", "LexGLUE-SCOTUS", 5000),
    "math": ("gsm8k", "GSM8K", 7473),
    "science": ("gpqa", "GPQA", 500),
    "code": ("humaneval", "HumanEval", 164),
}


def _geometry(scale: str, task: str, title: str, examples: int) -> Preset:
    collection = Collection(LLAMAS[scale], task, limit=examples)
    return Preset(
        f"Geometry and operators: {examples:,} of {title}", collection, geometry_experiment
    )


def _topology(scale: str, model: str) -> dict[str, Preset]:
    """The paper gives neither its sample sizes nor its temperature."""
    lengths = Collection(model, "synthetic", limit=500, steps=(3, 5, 7, 10, 12))
    presets = {
        f"collapse_{scale}": Preset(
            "Reasoning collapse: 100 problems each of 3 to 12 steps", lengths, topology_experiment
        )
    }
    for task, title in {"gsm8k": "GSM8K", "math": "MATH", "arc": "ARC-Challenge"}.items():
        problems = Collection(model, task, limit=450)
        presets[f"topology_{task}_{scale}"] = Preset(
            f"Topology and accuracy: 10 chains for each of 450 of {title}",
            replace(problems, samples=10, temperature=0.7),
            topology_experiment,
        )
        presets[f"guided_{task}_{scale}"] = Preset(
            f"Guided decoding and its controls: 450 of {title}", problems, guided_experiment
        )
    return presets


def _solutions(model: str) -> Preset:
    reading = ("model", "data", "limit", "system", "raw", "template_options", "layers", "pool_by")
    return Preset(
        "Right against wrong: GSM8K's 5,276 marked solutions, at five layers and three units",
        Collection(model),
        solutions_experiment,
        accepts=(*reading, "dtype", "quantize", "mesh", "device_memory", *HOSTS),
    )


PRESETS: dict[str, Preset | StudyPlan] = {
    "demo": Preset(
        "Geometry and operators: 128 synthetic problems, for a laptop",
        Collection(SMALL_LLAMA, "synthetic", limit=128, max_new_tokens=128),
        geometry_experiment,
    ),
    **{f"{name}_{scale}": _geometry(scale, *DOMAINS[name]) for name in DOMAINS for scale in LLAMAS},
    "study": StudyPlan(
        "The four domains at two scales, compared; or any models and tasks",
        list(LLAMAS.values()),
        {task: {"limit": examples} for task, _, examples in DOMAINS.values()},
    ),
    "solutions_135m": _solutions(SMALL_LLAMA),
    "solutions_360m": _solutions("HuggingFaceTB/SmolLM2-360M-Instruct"),
    "casehold_8b": _geometry("8b", "casehold", "CaseHOLD", 5000),
    **_topology("70b", LLAMAS["70b"]),
    **_topology("7b", "mistralai/Mistral-7B-Instruct-v0.1"),
    "hamiltonian_obqa": Preset(
        "Hamiltonian energy: the 998 chains of eOBQA",
        Collection("google-bert/bert-base-uncased"),
        obqa_experiment,
        accepts=("model", "data", "limit"),
    ),
    "portability": Preset(
        "This machine's kernels, decoder and training against float64",
        Collection("random weights"),
        portability_experiment,
        accepts=HOSTS,
    ),
}
