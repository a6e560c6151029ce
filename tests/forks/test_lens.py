from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

import jaxgeom
from jaxgeom.analysis.lens.leads import Seen, summarise_lens
from jaxgeom.analysis.lens.result import Lens
from jaxgeom.chains.views import run_step_ends
from jaxgeom.models import Checkpoint, Decoder
from tests.forks.conftest import ROWS


def test_the_answer_first_leads_where_the_decoders_own_head_says(run, counter, monkeypatch):
    model, tokenizer = Decoder.load(counter), Checkpoint.open(counter).tokenizer()
    monkeypatch.setattr(Decoder, "load", lambda *_, **__: pytest.fail("the weights were loaded"))
    result = jaxgeom.lens(run)
    texts = [text for record in run.records for text in (record.answer, record.gold) if text]
    rivals = sorted({tokenizer.encode(text[0], add_special_tokens=False)[0] for text in texts})
    assert result.layers == [0, 1, 2] and result.rivals == len(rivals) and result.chains > 4
    for row in result.table.itertuples():
        states = run.layer_states(row.example).astype(np.float32)
        ends = [0, *run_step_ends(run, "line")(row.example)]
        means = np.zeros((32, *states.shape[1:]), np.float32)
        means[: len(ends)] = [
            states[0],
            *(states[a + 1 : b + 1].mean(0) for a, b in pairwise(ends)),
        ]
        means[:, :2] = model.final_norm(means)[:, :2]
        logits = np.asarray(model.head(means))[: len(ends), :, rivals]
        leads = logits.argmax(2) == rivals.index(row.answer_token)
        assert row.first_steps.tolist() == [x.argmax() if x.any() else -1 for x in leads.T]
        chances = np.exp(logits[0, -1]) / np.exp(logits[0, -1]).sum()
        assert row.answer_share[0] == pytest.approx(chances[rivals.index(row.answer_token)], 1e-3)
    assert result.table.first_step.notna().any()
    assert repr(Lens.read(run)) == repr(result) and "Own answer" in result._repr_html_()


def test_first_leads_and_their_control_are_counted_by_hand():
    kept, late = np.array([0, 5]), np.array([[2, 2, 2], [2, 0, 0]])
    chains = [
        Seen(0, "p", late, kept, 10, np.array([0, -1, 0])),
        Seen(1, "q", np.array([[1, 1, 0], [1, 1, 1]]), kept, 10),
    ]
    result = summarise_lens(
        chains, pd.DataFrame(index=[0, 1]), [0, 4, 8], 3, unit="line", excluded=0
    )
    firsts = result.table[["first_step", "first_kept", "first_layer"]]
    assert firsts.to_numpy().tolist() == [[1, 5, 4], [0, 0, 0]] and result.answer_layer == 8
    assert [x.estimate for x in result.leads["start"]] == pytest.approx([1 / 3, 1 / 6])
    assert [x.estimate for x in result.first_lead] == [0.25, 0.5]
    assert result.profiles["steps"].own.tolist() == [0.5, 1, 1]


def test_chains_that_answer_at_once_have_no_figure_for_their_steps():
    chains = [Seen(n, f"{n}", np.array([[n]]), np.array([0]), 1) for n in range(2)]
    result = summarise_lens(chains, pd.DataFrame(index=[0, 1]), [8], 2, unit="line", excluded=0)
    assert "start: the answer leads in 100%" in repr(result) and "steps:" not in repr(result)


@pytest.mark.slow
def test_steps_from_the_answers_statement_on_are_not_read(counter, tmp_path):
    rows = [
        {"prompt": f"Say {n}.", "reply": f"So\nA\nFinal: {n}\nIt is {n}{n}{n}", "answer": n}
        for n in range(1, 10)
    ]
    options = {"data": rows, "layers": "all", "delimiter": "Final:"}
    results = [
        jaxgeom.lens(jaxgeom.replay(counter, tmp_path / str(unit), pool_by=unit, **options))
        for unit in (None, "line")
    ]
    by_token, by_line = (np.stack(result.table.first_steps) for result in results)
    assert by_token.max() <= 2 and (by_token == by_line).all()
    assert [result.written for result in results] == [9, 0]
    assert "Logit lens" in jaxgeom.write_report(tmp_path / "None").read_text(encoding="utf-8")


@pytest.mark.slow
def test_a_run_without_layers_is_read_at_its_final_states(run, counter, tmp_path):
    plain = jaxgeom.collect(counter, tmp_path / "plain", task="gsm8k", data=ROWS, max_new_tokens=40)
    last, every = (np.stack(jaxgeom.lens(each).table.first_steps) for each in (plain, run))
    assert (last == every[:, -1:]).all()


@pytest.mark.slow
def test_pooled_layers_are_read_at_the_start_and_the_final_one_at_every_step(
    run, counter, tmp_path
):
    options = {"task": "gsm8k", "data": ROWS, "max_new_tokens": 40, "layers": "all"}
    folder = jaxgeom.collect(counter, tmp_path / "pooled", pool_layers=True, **options).path
    jaxgeom.lens(folder)
    pooled, whole = Lens.read(folder), jaxgeom.lens(run)
    assert pooled.layers == [0, 1, 2] and pooled.leads["start"] == whole.leads["start"]
    np.testing.assert_equal(pooled.profiles["start"], whole.profiles["start"])
    for ours, theirs in zip(pooled.profiles["steps"], whole.profiles["steps"], strict=True):
        np.testing.assert_equal(ours, [np.nan, np.nan, theirs[-1]])
    assert pooled.leads["steps"].own.estimate == pytest.approx(whole.profiles["steps"].own[-1])
    ours, theirs = (np.stack(each.table.first_steps) for each in (pooled, whole))
    theirs[:, :2][theirs[:, :2] > 0] = -1
    assert (ours == theirs).all()
    assert "only at the start" in jaxgeom.write_report(folder).read_text(encoding="utf-8")


def test_a_run_without_answers_is_refused(make_run, tmp_path):
    with pytest.raises(jaxgeom.JaxgeomError, match="has an answer to look for"):
        jaxgeom.lens(make_run(tmp_path / "run", np.ones((2, 3, 4))))
