import json
import re
import sys
from collections import Counter
from types import SimpleNamespace

import pytest

from jaxgeom import JaxgeomError
from jaxgeom.tasks import TASKS, load_examples

GPQA = {"Correct Answer": "right"} | {f"Incorrect Answer {n}": f"wrong {n}" for n in (1, 2, 3)}
ARC_CHOICES = {"text": ["ice", "steam", "rock"], "label": ["1", "2", "3"]}
# Task: a row in the hub's columns, its gold answer, text that the message must hold, the split.
HUB = {
    "gsm8k": (
        {"question": "How many?", "answer": "So 2 + 3.\n#### 1,250"},
        "1250",
        '"Final:"',
        ("openai/gsm8k", "main", "train"),
    ),
    "scotus": (
        {"text": "We affirm.", "label": 12},
        "M",
        '"Verdict:"',
        ("coastalcph/lex_glue", "scotus", "train"),
    ),
    "casehold": (
        {"context": "See (<HOLDING>)", "endings": list("vwxyz"), "label": 3},
        "D",
        "D. y\n",
        ("coastalcph/lex_glue", "case_hold", "train"),
    ),
    "humaneval": (
        {"task_id": "H/0", "prompt": "def f():\n", "test": "t", "entry_point": "f"},
        None,
        "def f():",
        ("openai/openai_humaneval", None, "test"),
    ),
    "arc": (
        {"id": "Q", "question": "Which is a gas?", "choices": ARC_CHOICES, "answerKey": "2"},
        "B",
        "A. ice\nB. steam\nC. rock",
        ("allenai/ai2_arc", "ARC-Challenge", "test"),
    ),
    "math": (
        {"problem": "Halve {1}.", "answer": r"\frac{1}{2}", "unique_id": "u"},
        r"\frac{1}{2}",
        "Halve {1}.",
        ("HuggingFaceH4/MATH-500", None, "test"),
    ),
}


@pytest.fixture
def jsonl(tmp_path):
    def write(*rows):
        (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return tmp_path / "rows.jsonl"

    return write


class Split(list):
    def select(self, indices):
        return [self[index] for index in indices]


@pytest.fixture
def hub(monkeypatch):
    """Stands in for the hub and for `datasets`; nothing here has met the live hub."""
    state = SimpleNamespace(rows=[], asked=[], reach_error=None, load_error=None)

    def repo_info(repository, repo_type, timeout):
        if state.reach_error:
            raise state.reach_error

    def load_dataset(repository, config, split):
        state.asked.append((repository, config, split))
        if state.load_error:
            raise state.load_error
        return Split(state.rows)

    monkeypatch.setattr("huggingface_hub.repo_info", repo_info)
    monkeypatch.setitem(sys.modules, "datasets", SimpleNamespace(load_dataset=load_dataset))
    return state


@pytest.mark.parametrize("task", HUB)
def test_a_file_and_the_hub_give_the_same_example(task, hub, jsonl):
    row, gold, shown, split = HUB[task]
    hub.rows = [row]
    (example,) = load_examples(task).examples
    assert (example.gold, hub.asked) == (gold, [split])
    assert shown in example.message and "{delimiter}" not in example.message
    assert load_examples(task, jsonl(row)).examples == [example]


def test_a_hub_sample_is_seeded_and_grows_with_the_limit(hub):
    hub.rows = [{"question": f"Q{n}", "answer": f"#### {n}"} for n in range(100)]

    def sample(**options):
        examples = load_examples("gsm8k", **options).examples
        assert all(example.id == example.gold for example in examples)
        return [int(example.id) for example in examples]

    assert sample() == list(range(100))
    assert set(sample(limit=10)) < set(sample(limit=30))
    assert sample(limit=10) not in (sample(limit=10, seed=1), list(range(10)))


def test_a_gated_data_set(hub):
    hub.load_error = FileNotFoundError("Dataset 'Idavidrein/gpqa' is a gated dataset on the Hub.")
    with pytest.raises(JaxgeomError, match=r"gpqa is gated; accept its terms .*hf auth login"):
        load_examples("gpqa")
    assert hub.asked == [("Idavidrein/gpqa", "gpqa_extended", "train")]


def test_an_unreachable_hub_is_reported_before_any_download(hub):
    hub.reach_error = TimeoutError()
    with pytest.raises(JaxgeomError, match=r"cannot be reached for openai/gsm8k.*data="):
        load_examples("gsm8k")
    assert not hub.asked


def test_offline_mode_goes_on_to_the_cached_copy(hub):
    from huggingface_hub.errors import OfflineModeIsEnabled

    hub.reach_error, hub.rows = OfflineModeIsEnabled(), [HUB["gsm8k"][0]]
    assert load_examples("gsm8k").examples[0].gold == "1250"


def test_gpqa_options_are_shuffled_by_question_and_not_by_position(jsonl):
    rows = [{"Question": f"Q{n}", "Record ID": f"r{n}", **GPQA} for n in range(200)]
    examples = load_examples("gpqa", jsonl(*rows)).examples
    assert all(f"{example.gold}. right" in example.message for example in examples)
    assert min(Counter(example.gold for example in examples)[label] for label in "ABCD") > 30
    assert load_examples("gpqa", jsonl(*rows[::-1])).examples[::-1] == examples
    assert load_examples("gpqa", jsonl(*rows), seed=1).examples != examples


def test_raw_layouts_equal_the_hub_layouts(jsonl):
    choices = [{"text": t, "label": n} for t, n in zip(*ARC_CHOICES.values(), strict=True)]
    raw = {
        "arc": {"id": "Q", "question": {"stem": "Which is a gas?", "choices": choices}},
        "scotus": {"text": "We affirm.", "issueArea": "13"},
    }
    for task, row in raw.items():
        expected = load_examples(task, jsonl(HUB[task][0])).examples
        key = {"answerKey": "2"} if task == "arc" else {}
        assert load_examples(task, jsonl(row | key)).examples == expected


def test_an_empty_opinion_is_counted(jsonl):
    data = load_examples("scotus", jsonl({"text": "", "label": 1}, HUB["scotus"][0]))
    assert (len(data.examples), data.skipped) == (1, 1)


def test_own_prompts_are_sent_unchanged(jsonl):
    rows = [{"prompt": " {delimiter} x\n"}, {"prompt": "y", "id": 9, "answer": "007"}, {"id": 1}]
    data = load_examples("prompts", jsonl(*rows), limit=2, delimiter="So:")
    seen = [(example.id, example.message, example.gold) for example in data.examples]
    assert seen == [("0", " {delimiter} x\n", None), ("9", "y", "007")]
    assert (data.task.delimiter, TASKS["prompts"].delimiter) == ("So:", None)


def test_another_delimiter_is_asked_for_in_the_prompt():
    message = load_examples("synthetic", limit=1, delimiter="Total:").examples[0].message
    assert "Total:" in message and "Final:" not in message


@pytest.mark.parametrize(
    ("task", "change", "cause"),
    [
        ("gsm8k", {"answer": "about 5"}, "gives no number"),
        ("scotus", {"label": 13}, "from 0 to 12"),
        ("scotus", {"label": None}, "no value for 'label'"),
        ("casehold", {"endings": ["a"]}, "give five"),
        ("arc", {"answerKey": "B"}, "one of 1, 2, 3"),
        ("arc", {"choices": ["a", "b"]}, "two to five choices"),
    ],
)
def test_a_bad_row_is_named(task, change, cause, jsonl):
    row = HUB[task][0]
    with pytest.raises(JaxgeomError, match=rf"rows\.jsonl, line 2: .*{cause}"):
        load_examples(task, jsonl(row, row | change))


@pytest.mark.parametrize(
    ("task", "options", "cause"),
    [
        ("law", {}, "no task 'law'"),
        ("prompts", {}, "give `data=`"),
        ("synthetic", {"data": "a.csv"}, "makes its own problems"),
        ("synthetic", {"limit": 0}, "at least 1"),
        ("synthetic", {"steps": 0}, "at least one step"),
        ("synthetic", {"delimiter": " "}, "delimiter is blank"),
        ("prompts", {"steps": 2}, "Only the synthetic task"),
    ],
)
def test_options_that_make_no_sense_are_refused(task, options, cause):
    with pytest.raises(JaxgeomError, match=cause):
        load_examples(task, **options)


@pytest.mark.parametrize("steps", [1, 2, 12, 40])
def test_synthetic_answers_follow_from_the_text(steps):
    examples = load_examples("synthetic", limit=100, steps=steps).examples
    for example in examples:
        total = int(re.search(r"has (\d+)", example.message)[1])
        events = re.findall(r"(gets|buys|finds|away|loses|sells) (\d+)", example.message)
        for verb, amount in events:
            total += int(amount) if verb in ("gets", "buys", "finds") else -int(amount)
            assert total > 0
        assert (str(total), len(events), example.steps) == (example.gold, steps, steps)
    assert len({example.message for example in examples}) >= 98


def test_synthetic_problems_depend_on_the_seed_and_not_on_the_limit():
    data = load_examples("synthetic", limit=6, steps=[1, 5])
    assert [example.steps for example in data.examples] == [1, 5] * 3
    assert load_examples("synthetic", limit=50, steps=[1, 5]).examples[:6] == data.examples
    assert load_examples("synthetic", limit=6, steps=[1, 5], seed=1).examples != data.examples
    shown = (data.task.title, data.source, data.examples[0].id)
    assert all("synthetic" in text.lower() for text in shown)


@pytest.mark.parametrize(
    ("task", "file", "count", "first_gold"),
    [
        ("gsm8k", "gsm8k/train.jsonl", 7473, "72"),
        ("humaneval", "humaneval/HumanEval.jsonl.gz", 164, None),
        ("arc", "arc/challenge_test.jsonl", 1172, "C"),
        ("casehold", "casehold/sample.jsonl", 1000, "A"),
        ("scotus", "scotus/opinions.jsonl", 200, "H"),
        ("scotus", "scotus/lexglue_raw_sample.jsonl", 6, "H"),
    ],
)
def test_real_files_load_whole(shared, task, file, count, first_gold):
    data = load_examples(task, shared / "data" / file)
    assert (len(data.examples), data.skipped, data.examples[0].gold) == (count, 0, first_gold)


def test_a_token_in_the_hubs_complaint_is_not_repeated(hub):
    hub.load_error = OSError("403 for Bearer hf_" + "MadeUp" * 6)
    with pytest.raises(JaxgeomError, match=r"\(403 for Bearer hf_…\)"):
        load_examples("gsm8k")
