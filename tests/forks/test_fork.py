import shutil
from itertools import pairwise, takewhile

import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_limits

import jaxgeom
from jaxgeom import tasks
from jaxgeom.analysis.forks.result import Forks
from jaxgeom.chains.views import run_step_ends
from jaxgeom.engine import Engine
from jaxgeom.models import Checkpoint, Decoder
from jaxgeom.pipeline import passes
from jaxgeom.pipeline.collection.setup import Setup
from jaxgeom.pipeline.forks.chain import ForkedChain
from jaxgeom.pipeline.forks.rows import forced_rows
from jaxgeom.store.journal import Journal
from jaxgeom.tasks.forced import ForcedReplies, forcings
from tests.forks.conftest import ROWS

GSM8K = tasks.TASKS["gsm8k"]


@pytest.fixture
def no_weights(monkeypatch):
    monkeypatch.setattr(Decoder, "load", lambda *_, **__: pytest.fail("the weights were loaded"))


def count_tokens(monkeypatch):
    """A list that gets the tokens of each step of any engine."""
    counts, generate = [], Engine.generate

    def counting(self, requests):
        return generate(self, requests, lambda read, generated: counts.append(read + generated))

    monkeypatch.setattr(Engine, "generate", counting)
    return counts


def assert_equal_to_transformers(run, table, folder, added=None):
    """Each prefix is run with no cache to the limit of an answer; `added` at layer 1 after it."""
    import torch
    from torch.nn.utils.rnn import pad_sequence
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    tokenizer = Checkpoint.open(folder).tokenizer()

    places = {(record.example, record.sample): index for index, record in enumerate(run.records)}
    prefixes, starts = [], []
    for row in table.itertuples():
        prompt, tokens = (each.tolist() for each in run.tokens(places[row.example, row.sample]))
        kept = tokens[: row.kept]
        prefixes.append(prompt + kept + tasks.forcing_tokens(tokenizer, GSM8K, kept))
        starts.append([len(prompt)])

    def add(_, given):
        generated = torch.arange(given[0].shape[1]) >= torch.tensor(starts)
        return given[0] + generated[..., None] * torch.tensor(added)

    def logprobs(replies):
        """Of each reply's tokens and the next. Causal attention ignores the right padding."""
        rows = [torch.tensor(a + b) for a, b in zip(prefixes, replies, strict=True)]
        with torch.inference_mode(), threadpool_limits(1):
            logits = model(pad_sequence(rows, batch_first=True), use_cache=False).logits
        parts = zip(logits, prefixes, rows, strict=True)
        return [x[len(prefix) - 1 : len(row)].log_softmax(1).numpy() for x, prefix, row in parts]

    def read(tokens):
        text = tokenizer.decode(list(takewhile(lambda token: token != 2, tokens)))
        return tasks.grade(GSM8K, tasks.Example(""), f"Final:{text}").answer

    if added is not None:
        model.model.layers[1].register_forward_pre_hook(add)
    golds = [tokenizer.encode(f" {gold}", add_special_tokens=False) for gold in table.gold]
    expected = [
        x[range(len(ids)), ids].sum() for x, ids in zip(logprobs(golds), golds, strict=True)
    ]
    np.testing.assert_allclose(np.log(table.gold_probability), expected, atol=1e-3)
    replies = [[] for _ in prefixes]
    for _ in range(GSM8K.max_answer_tokens):
        scores = logprobs(replies)
        replies = [each.argmax(1).tolist() for each in scores]
    for row, reply, each in zip(table.itertuples(), replies, scores, strict=True):
        answer = read(reply)
        assert (None if pd.isna(row.answer) else row.answer) == answer
        if answer is not None:
            needed = next(n for n in range(len(reply) + 1) if read(reply[:n]) == answer)
            assert np.log(row.probability) == pytest.approx(each.max(1)[:needed].sum(), abs=1e-3)
    assert table.answer.nunique(dropna=False) > 1


@pytest.mark.parity
def test_forced_answers_equal_those_of_each_prefix_afresh(forked, counter):
    run, result = forked
    assert_equal_to_transformers(run, result.table, counter)


@pytest.mark.parity
def test_the_runs_edits_stay_in_force_from_where_its_chain_began(counter, tmp_path):
    vector = np.random.default_rng(0).normal(size=64).astype(np.float32)
    options = {"max_new_tokens": 24, "edits": [jaxgeom.edits.Add(1, vector, "generated")]}
    run = jaxgeom.collect(counter, tmp_path / "run", task="gsm8k", data=ROWS[:3], **options)
    assert_equal_to_transformers(run, jaxgeom.fork(run).table, counter, vector)


def test_there_is_a_row_for_the_empty_chain_and_after_every_line(forked, counter):
    (run, result), tokenizer = forked, Checkpoint.open(counter).tokenizer()
    table = pd.read_parquet(run.path / "results" / "forks.parquet")
    assert len(table) == result.forks > 2 * len(run)
    for chain, (_, rows) in zip(run, table.groupby(["example", "sample"]), strict=True):
        kept, stopped = rows.kept.tolist(), chain.record.stop_reason == "stop"
        assert kept[0] == 0 and kept[-1] == len(chain.tokens) - stopped
        steps = [tokenizer.decode(chain.tokens[a:b]).strip() for a, b in pairwise(kept)]
        lines = [line.strip() for line in chain.record.text.split("\n")]
        assert list(filter(None, steps)) == list(filter(None, lines))
        if chain.record.answer_forced and chain.record.answer:
            assert rows.answer.iloc[-1] == chain.record.answer
        means = [chain.states[0], *(chain.states[a + 1 : b + 1] for a, b in pairwise(kept))]
        means = np.array([np.atleast_2d(each).astype(float).mean(0) for each in means[:-1]])
        lengths = np.linalg.norm(np.diff(means, axis=0), axis=1)
        np.testing.assert_allclose(rows.step_length.iloc[1:-1], lengths, rtol=1e-4)


def test_a_final_answer_is_forced_as_those_of_the_other_forks_are(collected):
    index = next(i for i, r in enumerate(collected.records) if r.answer_forced and r.answer)
    chain = ForkedChain(Setup.of(collected), index, run_step_ends(collected, "line")(index))
    tokens = chain.setup.tokenizer.encode(" 98765", add_special_tokens=False)
    saved = {"tokens": tokens, "logprobs": [0], "gold_logprob": None, "cut_off": False}
    rows = forced_rows(chain, [saved] * len(chain.kept))
    assert {(row["final_answer"], row["agrees"]) for row in rows} == {("98765", True)}


def test_the_result_is_read_back_and_shows_itself(forked):
    run, result = forked
    again = Forks.read(run)
    assert repr(again) == repr(result) and again.to_frame().equals(result.table)
    assert "Exit rule" in again._repr_html_()


@pytest.mark.slow
def test_a_killed_call_resumes_with_the_chains_that_it_saved(forked, run, monkeypatch):
    write, counts = Journal.write, count_tokens(monkeypatch)
    saved = "forks/*/*/*.json"

    def killed(*arguments):
        if len(list(run.path.glob(saved))) == 7:
            raise KeyboardInterrupt
        write(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Journal, "write", killed)
        jaxgeom.fork(run)
    first = sum(counts)
    next(run.path.glob(saved)).write_text('{"kept": [')
    table = jaxgeom.fork(run).table
    assert sum(counts) - first < 0.75 * first
    pd.testing.assert_frame_equal(table, forked[1].table, atol=1e-5)


@pytest.mark.slow
def test_forks_made_a_chain_at_a_time_are_the_same_and_serve_a_longer_call(
    forked, run, monkeypatch
):
    counts = count_tokens(monkeypatch)
    monkeypatch.setattr(passes, "_TOKENS_AT_ONCE", 1)
    jaxgeom.fork(run, limit=3)
    table = jaxgeom.fork(run, limit=4).table[["kept", "answer", "probability", "gold_probability"]]
    pd.testing.assert_frame_equal(table, forked[1].table.query("example < 4")[[*table]], atol=1e-5)
    counts.clear()
    jaxgeom.fork(run, limit=2, dtype="float32", delimiter="Final:")
    assert not counts


def test_a_finished_call_needs_no_weights(forked, no_weights):
    assert jaxgeom.fork(forked[0]).table.equals(forked[1].table)


@pytest.mark.parametrize(
    ("identity", "options", "said"),
    [
        ({}, {}, "no answers to force.*delimiter="),
        ({"task": "humaneval"}, {}, "no answers to force.*code"),
        ({}, {"unit": "token"}, "line or sentence"),
        ({}, {"samples": -1}, "give a count"),
        ({}, {"temperature": 0.5}, "ask for samples too"),
    ],
)
def test_what_cannot_be_forked_is_refused(make_run, tmp_path, no_weights, identity, options, said):
    run = make_run(tmp_path / "run", np.ones((2, 3, 4)), identity)
    with pytest.raises(jaxgeom.JaxgeomError, match=said):
        jaxgeom.fork(run, **options)


def test_an_answer_past_the_context_is_refused_with_an_option_of_fork(run, no_weights):
    with pytest.raises(jaxgeom.JaxgeomError, match="past the model's context; lower `answer_tok"):
        jaxgeom.fork(run, answer_tokens=8192)


@pytest.mark.slow
def test_a_run_without_readable_answers_says_so(run):
    assert "no chain has an answer" in repr(jaxgeom.fork(run, limit=1, answer_tokens=1))


@pytest.mark.slow
def test_cold_samples_repeat_the_greedy_chain_and_warm_ones_differ(forked, tmp_path):
    run = jaxgeom.Run(shutil.copytree(forked[0].path, tmp_path / "run"))
    cold = jaxgeom.fork(run, samples=2, temperature=1e-5, resampled_chains=2).table
    assert cold.sampled_answers.isna().tolist() == (cold.example >= 2).tolist()
    for row in cold[cold.example < 2].itertuples():
        assert row.sampled_answers == [None if pd.isna(row.final_answer) else row.final_answer] * 2
    assert cold.change.max() == 0 and not cold.matters.any()
    warm = jaxgeom.fork(run, samples=4, temperature=1.0, resampled_chains=1)
    assert warm.table.answer.equals(cold.answer)
    assert warm.table.sampled_answers.dropna().map(set).map(len).max() > 2
    assert warm.resampling.steps == (warm.table.example == 0).sum() - 1
    page = jaxgeom.write_report(run).read_text(encoding="utf-8")
    assert "From sampling alone" in page


@pytest.mark.slow
def test_the_cost_of_a_replayed_chain_grows_linearly(counter, tmp_path, monkeypatch):
    counts, costs = count_tokens(monkeypatch), []
    for lines in (4, 40):
        reply = "".join(
            f"{n % 10} A step by step, then {n % 7} and more. And so on.\n" for n in range(lines)
        )
        rows = [{"prompt": f"Count to {n}.", "reply": reply, "answer": n} for n in [3]]
        run = jaxgeom.replay(counter, tmp_path / str(lines), data=rows)
        counts.clear()
        table = jaxgeom.fork(run, delimiter="Final:").table
        assert len(table) == lines + 1
        costs.append(sum(counts))
    assert costs[1] < 11 * costs[0]
    assert costs[1] < table.kept.sum() / 8  # which reading every prefix afresh would cost
    assert len(jaxgeom.fork(run, delimiter="Final:", unit="sentence").table) == 81


@pytest.mark.slow
def test_an_operator_reads_only_prompts_that_it_was_not_fitted_on(counter, tmp_path):
    rows = [{"question": f"{n} and {n * n}" * (1 + n % 5), "answer": "#### 1"} for n in range(24)]
    run = jaxgeom.collect(counter, tmp_path / "run", task="gsm8k", data=rows, max_new_tokens=40)
    jaxgeom.train_operators(run, kinds=["ridge"], targets=["end"], seeds=1)
    result, trained = jaxgeom.fork(run), jaxgeom.load_operator(run.path / "operators/end/ridge")
    starts = result.table.query("step == 0")
    new = ~starts.prompt_hash.isin(trained.source["fitted_prompts"]).to_numpy()
    assert result.operator == "ridge for 'end'"
    assert new.any() and starts.operator_token.notna().tolist() == new.tolist()
    expected = trained.answer_tokens(trained.predict(run))
    assert starts.operator_token[new].tolist() == expected[new].tolist()


@pytest.mark.parametrize(
    ("task", "reply", "unread"),
    [
        ("gsm8k", " 12 cars\n\nStep 1: add 4 and 5", True),
        ("gsm8k", " For 3 days it is:\n15\nSo we add 2", True),
        ("gsm8k", "\n\\[\n3 + 4 = 7\n\\]\nNow take 9", True),
        ("gsm8k", " 12\n13\n14", False),
        ("gsm8k", " I think\nso the answer is 7", False),
        ("arc", " A. ice\nB. liquid", False),
        ("arc", " B\nBecause it melts", True),
    ],
)
def test_ending_a_forced_reply_early_gives_the_answer_of_all_of_it(tiny_model, task, reply, unread):
    tokenizer, task = Checkpoint.open(tiny_model).tokenizer(), tasks.TASKS[task]
    example = tasks.Example("", choices=("ice", "liquid"))
    replies = ForcedReplies(tokenizer, task, example)
    tokens = tokenizer.encode(reply, add_special_tokens=False)
    end = next((n for n in range(len(tokens)) if replies.is_complete(tokens[:n])), len(tokens))
    assert replies.answer(tokens[:end]) == tasks.grade(task, example, task.delimiter + reply).answer
    assert (end < len(tokens)) == unread


def test_the_delimiter_closes_the_thinking_only_while_it_is_open(tiny_model):
    tokenizer = Checkpoint.open(tiny_model).tokenizer()
    lines = ["So\n", "<think>\n", "a\n", "b\n", "</think>\n\n", "c\n", "d"]
    steps = [tokenizer.encode(line, add_special_tokens=False) for line in lines]
    tokens, counts = [t for step in steps for t in step], np.cumsum([0, *map(len, steps)]).tolist()
    expected = [tasks.forcing_tokens(tokenizer, GSM8K, tokens[:count]) for count in counts]
    assert list(forcings(tokenizer, GSM8K, tokens, counts)) == expected
    assert len(set(map(tuple, expected))) == 3


@pytest.mark.slow
def test_chains_without_steps_or_readable_answers_still_give_a_page(make_model, tmp_path):
    """With a head of zeros the model writes only token 0, which here ends a chain."""
    mute = make_model(edit=lambda weights: weights["lm_head.weight"].fill(0), eos_token_id=0)
    run = jaxgeom.collect(mute, tmp_path / "run", task="gsm8k", data=ROWS, max_new_tokens=40)
    result = jaxgeom.fork(run, samples=2)
    assert result.table.kept.tolist() == [0] * len(ROWS) and result.table.answer.isna().all()
    assert "No chain has an answer" in jaxgeom.write_report(run).read_text(encoding="utf-8")


@pytest.mark.slow
def test_the_browser_shows_the_answers_probability_along_the_chain(forked, tmp_path):
    run = shutil.copytree(forked[0].path, tmp_path / "run")
    jaxgeom.lens(run)
    jaxgeom.analyze(run, controls=False)
    page = jaxgeom.write_report(run).read_text(encoding="utf-8")
    assert '"Gold answer"' in page and '"Answer by the lens"' in page
