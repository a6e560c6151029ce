"""Embedding, energy, ranking and fine-tuning with transformers' BERT."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer

from benchmarks.case import Answer, Call
from benchmarks.features.energy import COMPARED, distinct_texts, goal_of
from benchmarks.inputs import ENCODER, read_lines
from benchmarks.peers.onednn import with_onednn


class Encoder:
    """Mean pooling, on batches sorted by token count."""

    def __init__(self, batch_size: int, dtype: str) -> None:
        self.tokenizer, self.batch_size = AutoTokenizer.from_pretrained(ENCODER), batch_size
        network = AutoModel.from_pretrained(ENCODER, add_pooling_layer=False, dtype=dtype)
        self.network = with_onednn(network)

    @torch.inference_mode()
    def embed(self, texts: Sequence[str]) -> dict[str, np.ndarray]:
        ids = self.tokenizer(list(texts), truncation=True).input_ids
        order, vectors = np.argsort([len(each) for each in ids]), dict[str, np.ndarray]()
        for rows in np.split(order, range(self.batch_size, len(order), self.batch_size)):
            batch = self.tokenizer.pad({"input_ids": [ids[i] for i in rows]}, return_tensors="pt")
            states, mask = self.network(**batch)[0].float(), batch["attention_mask"][..., None]
            pooled = ((states * mask).sum(1) / mask.sum(1)).numpy()
            vectors |= {texts[row]: vector for row, vector in zip(rows, pooled, strict=True)}
        return vectors


def embedding(folder: Path, chains: int, batch_size: int, dtype: str) -> Call:
    encoder = Encoder(batch_size, dtype)
    texts = distinct_texts(read_lines(folder / "chains.jsonl")[:chains])
    return lambda out: {"vectors": [*map(encoder.embed(texts).get, texts)]}


def energy(folder: Path, batch_size: int, dtype: str) -> Call:
    """The paper's tables, without jaxgeom's cross-validation, controls and intervals."""
    from benchmarks.peers.energy import measure_chains
    from jaxgeom.analysis.energy.embedding import EmbeddedChains
    from jaxgeom.analysis.energy.paper import paper_protocol  # SciPy and scikit-learn alone

    encoder = Encoder(batch_size, dtype)

    def call(out: Path) -> Answer:
        rows = read_lines(folder / "chains.jsonl")
        vectors = encoder.embed(distinct_texts(rows))
        chains = EmbeddedChains.from_arrays(
            [np.array([vectors[step] for step in row["steps"]]) for row in rows],
            [vectors[goal_of(row)] for row in rows],
            questions=[vectors[row["question"]] for row in rows],
            answers=[vectors[row["answer"]] for row in rows],
        )
        values = measure_chains(chains).values
        paper_protocol(values, np.array([row["label"] for row in rows]))
        return {name: values[name] for name in COMPARED}

    return call


def rank(folder: Path, batch_size: int, dtype: str) -> Call:
    encoder = Encoder(batch_size, dtype)

    def call(out: Path) -> Answer:
        rows = read_lines(folder / "chains.jsonl")
        vectors = encoder.embed(distinct_texts(rows, with_ends=False))

        def mean_energy(row: dict[str, Any]) -> float:
            steps = np.array([vectors[step] for step in row["steps"]])
            potentials = (steps[1:] + steps[:-1]) @ vectors[goal_of(row)] / 2
            return np.mean(np.linalg.norm(np.diff(steps, axis=0), axis=1) - potentials)

        return {"energy": [mean_energy(row) for row in rows]}

    return call


def classifier(folder: Path, dtype: str) -> Call:
    """One epoch from the same head, on the same batches already tokenised; then the test rows."""
    plan = json.loads((folder / "plan.json").read_text())
    tokenizer = AutoTokenizer.from_pretrained(ENCODER)

    def logits(model: Any, rows: list[dict[str, Any]]) -> torch.Tensor:
        columns = {key: [row[key] for row in rows] for key in ("input_ids", "token_type_ids")}
        with torch.autocast("cpu", enabled=dtype == "bfloat16"):
            return model(**tokenizer.pad(columns, return_tensors="pt")).logits[:, 0].float()

    def call(out: Path) -> Answer:
        torch.manual_seed(0)
        model = AutoModelForSequenceClassification.from_pretrained(ENCODER, num_labels=1).train()
        model.classifier.load_state_dict({k: torch.tensor(v) for k, v in plan["head"].items()})
        optimizer = torch.optim.AdamW(model.parameters(), fused=True)
        for rows, rate, weight in plan["steps"]:
            labels = torch.tensor([float(row["label"]) for row in rows])
            loss = torch.nn.BCEWithLogitsLoss(reduction="sum")(logits(model, rows), labels)
            optimizer.zero_grad()
            (weight * loss).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.param_groups[0]["lr"] = rate
            optimizer.step()
        model.eval().save_pretrained(out)
        with torch.inference_mode():
            logits(model, plan["validation"])
            return {"chance": logits(model, plan["test"]).sigmoid().numpy()}

    return call
