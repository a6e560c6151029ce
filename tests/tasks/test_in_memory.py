"""Rows that a program holds give the examples of the same rows in a file."""

import json

import datasets
import numpy as np
import pandas as pd
import pytest

from jaxgeom import JaxgeomError
from jaxgeom.tasks import load_examples

PROMPTS = ["One?", "Two\nlines, é?", " Three? "]
CHOICES = {"text": ["red", "blue"], "label": ["1", "2"]}
TABLES = {
    "text": (
        "prompts",
        {"id": ["007", "NA", "c"], "prompt": PROMPTS, "answer": ["a", None, "1.50"]},
    ),
    "integers": ("prompts", {"id": [5, 6, 2**60 + 1], "prompt": PROMPTS, "answer": [1, 2, 3]}),
    "gaps": ("prompts", {"id": [5, None, 7], "prompt": PROMPTS, "answer": [None, 18, -3]}),
    "floats": ("prompts", {"id": [1.0, 2.0, 3.0], "prompt": PROMPTS, "answer": [0.1, 2.5, None]}),
    "flags": ("prompts", {"Prompt": [*PROMPTS, None], "answer": [True, False, None, None]}),
    "lists": ("casehold", {"context": PROMPTS, "endings": [[*"abcde"]] * 3, "label": [0, 4, 2]}),
    "objects": ("arc", {"question": PROMPTS, "choices": [CHOICES] * 3, "answerKey": [1, 2, 1]}),
}
FORMS = {
    "dicts": list,
    "frame": lambda rows: pd.DataFrame(rows, index=range(len(rows) + 9, 9, -1)),
    "frame with NA": lambda rows: pd.DataFrame(rows).astype(object).fillna(pd.NA),
    "indexed frame": lambda rows: pd.DataFrame(rows).set_index(next(iter(rows[0]))),
    "frame with arrays": lambda rows: datasets.Dataset.from_list(rows).to_pandas(),
    "dataset": datasets.Dataset.from_list,
}


def examples(data, task="prompts"):
    return load_examples(task, data).examples


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("table", TABLES)
def test_the_examples_are_those_of_a_file(tmp_path, table, form):
    task, columns = TABLES[table]
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    (tmp_path / "rows.json").write_text(json.dumps(rows))
    held, saved = (load_examples(task, x) for x in (FORMS[form](rows), tmp_path / "rows.json"))
    assert (held.examples, held.skipped) == (saved.examples, saved.skipped)


@pytest.mark.parametrize(
    "form",
    [list, tuple, np.array, pd.Series, lambda x: datasets.Dataset.from_dict({"q": x})["q"]],
)
def test_texts_are_prompts(form):
    assert [(e.id, e.message) for e in examples(form(PROMPTS))] == [
        (str(index), prompt) for index, prompt in enumerate(PROMPTS)
    ]


@pytest.mark.parametrize("dtype", ["float32", "float64", "Float64", "double[pyarrow]"])
def test_answers_keep_the_digits_that_were_entered(dtype):
    frame = pd.DataFrame({"prompt": PROMPTS, "answer": pd.Series([0.1, 18, None], dtype=dtype)})
    assert [example.gold for example in examples(frame)] == ["0.1", "18", None]


def test_a_dataset_is_read_as_it_is_selected_and_formatted():
    dataset = datasets.Dataset.from_dict({"prompt": PROMPTS, "answer": [1, 2, 3]})
    assert [e.gold for e in examples(dataset.select([2, 0]).with_format("numpy"))] == ["3", "1"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (datasets.DatasetDict(test=None), r"DatasetDict, \['test'\].*its splits"),
        ({"prompt": PROMPTS}, "pandas.DataFrame"),
        (set(PROMPTS), "your set; give a file, a list"),
        ((prompt for prompt in PROMPTS), "your generator; give a file, a list"),
        ([], "your list has no rows"),
        (["One?", ["Two?", "2"]], "your list, row 2: give each row as a text or as a dict"),
        ([{"prompt": "One?"}, {"answer": 2}], "your list, row 2: there is no value for 'prompt'"),
        (pd.DataFrame({"q": PROMPTS, 0: 1}), r"no column 'prompt' \(it has 'q', '0'\)"),
        (pd.DataFrame([["a", "b"]], columns=["prompt"] * 2), "called 'prompt'; rename one"),
    ],
)
def test_what_cannot_be_read_says_what_to_give(data, message):
    with pytest.raises(JaxgeomError, match=message):
        examples(data)
