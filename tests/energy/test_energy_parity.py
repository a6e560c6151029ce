"""Against transformers, and against values recomputed with it on the real eOBQA."""

import numpy as np
import pytest

from jaxgeom import TextChain, energy
from jaxgeom.models import BertClassifier, Checkpoint, TextEncoder
from jaxgeom.store.results import read_result
from jaxgeom.training.classifier import ChainClassifier

pytestmark = pytest.mark.parity


def test_bert_base_equals_transformers():
    import torch
    from transformers import AutoModel

    texts = [
        "Wind turbines produce electricity.",
        "",
        "Café ☃ 北京 [PAD] x",
        "A long story. " * 200,
    ]
    encoder = TextEncoder.load()
    tokenizer, peer = (
        encoder.checkpoint.tokenizer(),
        AutoModel.from_pretrained(encoder.checkpoint.name),
    )
    with torch.inference_mode():
        states = [peer(**tokenizer(x, truncation=True, return_tensors="pt"))[0][0] for x in texts]
    for pooling, pool in {"mean": torch.mean, "max": torch.amax, "cls": lambda x, _: x[0]}.items():
        expected = [pool(x, 0).numpy() for x in states]
        found = encoder.embed(texts, pooling=pooling).vectors
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4)


def test_the_classifier_equals_transformers_with_the_same_head(tiny_bert):
    import torch
    from transformers import AutoModel

    checkpoint = Checkpoint.open(tiny_bert)
    network = BertClassifier.from_pretrained(checkpoint, base_rate=0.3)
    tokenizer = checkpoint.tokenizer()
    found = ChainClassifier(network, tokenizer).predict(
        [TextChain("ban bel", ["fan", "gan"], "dan")]
    )
    inputs = tokenizer("ban bel [SEP] dan", "fan [SEP] gan", return_tensors="pt")
    with torch.inference_mode():
        pooled = AutoModel.from_pretrained(tiny_bert)(**inputs).pooler_output.numpy()
    np.testing.assert_allclose(np.log(found / (1 - found)), network.head(pooled)[0], atol=1e-5)


def test_eobqa_gives_the_values_recomputed_with_transformers(shared, tmp_path):
    energy(shared / "data/eobqa/obqa_chains.tsv", tmp_path, published=True)
    saved = read_result(tmp_path, "energy")
    paper, auroc = saved["paper"], saved["sound"]["auroc"]
    means = {name: mean["estimate"] for name, mean in saved["means"].items()}
    length = paper["t_tests"]["magnitude"]
    assert round(paper["t_tests"]["energy_published"]["t"], 3) == -6.543
    assert round(paper["correlations"]["conservation_validity"], 3) == -0.190
    found = [means[x] for x in ("conservation_score", "entropy", "free_energy")]
    found += [length["t"], length["p"], paper["logistic_accuracy"]]
    assert found == pytest.approx([0.0186, 1.3004, 4.0237, 0.2467, 0.8052, 0.9048], abs=6e-5)
    assert paper["classification"]["confusion"] == [[148, 31], [14, 7]]
    names = ("energy_published", "energy_equations", "energy_operational", "relevance")
    assert [round(auroc[name]["estimate"], 3) for name in names] == [0.687, 0.580, 0.581, 0.733]
    assert saved["as_published"]
