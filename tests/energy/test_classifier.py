import dataclasses
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

from jaxgeom.analysis.energy.result import ClassifierResult
from jaxgeom.chains.text import TextChain
from jaxgeom.cli.app import app
from jaxgeom.errors import JaxgeomError
from jaxgeom.pipeline.energy.classifier import train_classifier
from jaxgeom.recipe import Recipe
from jaxgeom.report.energy import classifier as section
from jaxgeom.report.page import write_report
from jaxgeom.store.results import read_per_example, read_result, write_result
from jaxgeom.training import loop
from jaxgeom.training.classifier import ChainClassifier, split_chains

pytestmark = pytest.mark.slow

RECIPE = Recipe(learning_rate=5e-3, batch_size=16, epochs=6, warmup=0.1, clip_norm=1.0)


@pytest.fixture(scope="module")
def trained(tmp_path_factory, make_bert, planted_chains):
    folder = tmp_path_factory.mktemp("classifier")
    chains = [*planted_chains, TextChain("not labelled", ["dan"])]
    model = make_bert(num_hidden_layers=1)
    return folder, train_classifier(chains, folder, model=model, recipe=RECIPE)


def test_learns_a_planted_rule_and_scores_it_on_new_questions(trained, planted_chains):
    folder, score = trained
    rows = read_per_example(folder, "classifier")
    assert score.auroc["classifier"].estimate == pytest.approx(
        roc_auc_score(rows.label, rows.classifier)
    )
    assert score.auroc["classifier"].estimate > 0.95
    assert score.accuracy > score.majority_rate
    assert score.counts["unlabelled"] == 1
    tested = {int(name) for name in rows.id}
    questions = {planted_chains[i].question for i in tested}
    assert {i for i, c in enumerate(planted_chains) if c.question in questions} == tested


def test_the_split_and_its_order_follow_from_the_texts(planted_chains):
    forwards, backwards = (
        [[chains[row] for row in part] for part in split_chains(chains, 42)]
        for chains in (planted_chains, planted_chains[::-1])
    )
    assert forwards == backwards


def test_the_saved_classifier_predicts_the_same_alone_or_packed(trained, planted_chains):
    folder, _ = trained
    rows = read_per_example(folder, "classifier")
    classifier = ChainClassifier.load(folder)
    chains = [planted_chains[int(name)] for name in rows.id]
    np.testing.assert_allclose(classifier.predict(chains), rows.classifier, atol=1e-6)
    np.testing.assert_allclose(classifier.predict(chains[3:4]), rows.classifier[3:4], atol=1e-5)


def test_the_report_and_the_rank_command_use_the_saved_classifier(trained, tiny_bert, tmp_path):
    folder, score = trained
    assert ClassifierResult.read(folder) == score
    for shown in write_report(folder).read_text(), repr(score), score._repr_html_():
        assert f"{score.auroc['classifier']:.3f}" in shown
    rows = [{"question": "dan", "steps": [f"fan {x}", f"gan {x}"]} for x in ("ban", "sum")]
    (tmp_path / "chains.json").write_text(json.dumps(rows))
    options = ["--model", str(tiny_bert), "--classifier", str(folder)]
    done = CliRunner().invoke(app, ["rank", str(tmp_path / "chains.json"), *options])
    validity = {x["position"]: x["validity"] for x in map(json.loads, done.stdout.splitlines())}
    assert validity[0] > 0.5 > validity[1]
    chances = ChainClassifier.load(folder).predict(pd.DataFrame(rows))
    assert chances.tolist() == [validity[0], validity[1]]


def test_input_is_joined_by_separators_and_a_long_question_leaves_room_for_the_steps(trained):
    classifier = ChainClassifier.load(trained[0])
    short, long = classifier.encode(
        TextChain(question, ["fan fel", " ", "gan"], "dan")
        for question in ("ban bel", "ban " * 900)
    )
    spell = classifier.tokenizer.convert_ids_to_tokens
    tail = "[SEP] dan [SEP] fan fel [SEP] gan [SEP]"
    assert " ".join(spell(list(short.tokens))) == f"[CLS] ban bel {tail}"
    assert (short.second_segment, short.cut) == (6, False)
    assert " ".join(spell(list(long.tokens))) == f"[CLS] {'ban ' * 503}{tail}"
    assert long.cut


@pytest.mark.parametrize(("label", "message"), [(False, "both kinds"), (None, "has a label")])
def test_one_class_or_none_is_refused(tmp_path, tiny_bert, planted_chains, label, message):
    chains = [dataclasses.replace(chain, label=label) for chain in planted_chains]
    with pytest.raises(JaxgeomError, match=message):
        train_classifier(chains, tmp_path, model=tiny_bert)


def test_a_finished_classifier_is_reused_and_outlives_a_failed_training(
    trained, planted_chains, tmp_path, monkeypatch
):
    def interrupt(*_):
        raise InterruptedError

    source, score = trained
    folder, model = shutil.copytree(source, tmp_path / "copy"), score.options.model
    before = ChainClassifier.load(folder).predict(planted_chains[:4])
    monkeypatch.setattr(loop, "epoch_order", interrupt)
    with pytest.raises(InterruptedError):
        train_classifier(planted_chains, folder, model=model, recipe=RECIPE, seed=1)
    np.testing.assert_array_equal(ChainClassifier.load(folder).predict(planted_chains[:4]), before)
    assert train_classifier(planted_chains, folder, model=model, recipe=RECIPE).auroc == score.auroc
    assert not (folder / "classifier/training").exists()


def test_another_model_in_the_folder_and_a_negative_seed_are_refused(
    tmp_path, tiny_bert, planted_chains
):
    own = shutil.copytree(tiny_bert, tmp_path / "classifier")
    with pytest.raises(JaxgeomError, match="did not write"):
        train_classifier(planted_chains, tmp_path, model=own)
    assert (own / "config.json").exists()
    with pytest.raises(JaxgeomError, match="`seed=` is -1"):
        train_classifier(planted_chains, tmp_path, model=own, seed=-1)


def test_the_report_says_why_an_auroc_is_missing_or_covers_fewer_chains(trained, tmp_path):
    saved = read_result(trained[0], "classifier")
    saved["gain_over_relevance"] |= dict.fromkeys(("estimate", "low", "high"))
    saved["auroc"]["energy"]["excluded"] = 3
    write_result(tmp_path, "classifier", saved)
    *_, missing, fewer = section.tables(ClassifierResult.read(tmp_path))
    assert "both kinds" in missing.text and "undefined for 3 test" in fewer.text


def test_a_folder_without_a_classifier_is_refused(tmp_path):
    with pytest.raises(JaxgeomError, match="no finished classifier"):
        ChainClassifier.load(tmp_path)
