import dataclasses
import http.server
import json
import threading

import numpy as np
import pytest

from jaxgeom.chains import eobqa
from jaxgeom.chains.sources import load_chains
from jaxgeom.chains.splitting import split_steps
from jaxgeom.chains.text import TextChain
from jaxgeom.errors import JaxgeomError
from jaxgeom.tasks import TASKS, Example, grade


@pytest.mark.parametrize(
    ("text", "split", "steps"),
    [
        (
            "It costs $2.50. So 4 cost $10! Right?",
            "sentences",
            ["It costs $2.50.", "So 4 cost $10!", "Right?"],
        ),
        ("1. Ask Dr. Lee.\n---\n**2. Add**", "sentences", ["1. Ask Dr. Lee.", "**2. Add**"]),
        (
            "See Roe v. Wade, e.g. here. It holds.",
            "sentences",
            ["See Roe v. Wade, e.g. here.", "It holds."],
        ),
        ('He said "no." Élan followed.', "sentences", ['He said "no."', "Élan followed."]),
        ("一加一。等于二。", "sentences", ["一加一。", "等于二。"]),
        ("One. Two.\r\nThree", "lines", ["One. Two.", "Three"]),
        ("One.\nTwo.\n \nThree", "paragraphs", ["One.\nTwo.", "Three"]),
        (" \n```\n", "sentences", []),
    ],
)
def test_splitting(text, split, steps):
    assert split_steps(text, split) == steps


def test_a_file_may_hold_lists_or_text_and_some_labels(tmp_path):
    (tmp_path / "c.csv").write_text(
        "Question,Steps,Answer,Label,ID\n"
        'q1,"[""a. b"", """", ""c""]",007,TRUE,x\n'
        "q2,[Hint] First so. Then so.,,no,\n,,,,\nq1,,,,\n"
    )
    chains = load_chains(tmp_path / "c.csv")
    assert list(chains) == [
        TextChain("q1", ["a. b", "", "c"], "007", True, "x"),
        TextChain("q2", ["[Hint] First so.", "Then so."], "", False),
        TextChain("q1", []),
    ]
    assert (chains.ids, chains.groups.tolist(), chains.blank_rows) == (
        ["x", "1", "2"],
        [0, 1, 0],
        1,
    )
    assert len(load_chains(tmp_path / "c.csv", limit=2)) == 2


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"question": "q", "chain": "a"}, "no column 'steps'"),
        ({"steps": ["a"]}, "no column 'question'"),
        ({"question": "q", "steps": ["a"], "label": "maybe"}, "line 1: 'label' is 'maybe'"),
        ({"question": "q", "steps": "['a' 'b']"}, "write it as JSON"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, row, message):
    (tmp_path / "c.jsonl").write_text(json.dumps(row))
    with pytest.raises(JaxgeomError, match=message):
        load_chains(tmp_path / "c.jsonl")


@pytest.mark.parametrize("name", ["c.csv", "c.txt", "c.xlsx"])
def test_a_data_frame_of_chains_is_read_as_pandas_saves_it(tmp_path, name):
    import pandas as pd

    steps = [["It's, so.", 'Say "b".'], "First so.\nThen so."]
    frame = pd.DataFrame({"question": ["q1", "q2"], "steps": steps, "label": [True, False]})
    if name == "c.xlsx":
        frame.to_excel(tmp_path / name)
    else:
        frame.to_csv(tmp_path / name, sep="," if name == "c.csv" else "\t", encoding="utf-16")
    assert list(load_chains(tmp_path / name)) == [
        TextChain("q1", steps[0], "", True),
        TextChain("q2", ["First so.", "Then so."], "", False),
    ]


def test_a_stray_row_is_no_chain(tmp_path):
    (tmp_path / "c.csv").write_text("question,steps,answer\n,,(metres)\nq,a,1\n")
    with pytest.raises(JaxgeomError, match="line 2: there is neither a question nor steps"):
        load_chains(tmp_path / "c.csv")


def test_eobqa_verdicts_survive_a_spreadsheet(tmp_path):
    rows = [f"q;f;g;{verdict}\n" for verdict in ("yes", "TRUE", "1", "FALSE", "fact1", "?")]
    (tmp_path / "c.csv").write_text("".join(["Question;Fact1;Fact2;Turk\n", *rows]))
    assert load_chains(tmp_path / "c.csv").labels.tolist() == [1, 1, 1, 0, 0, 0]


def test_bad_chains_are_refused():
    with pytest.raises(JaxgeomError, match="list of steps"):
        TextChain("q", "one text")
    with pytest.raises(JaxgeomError, match="label is 'no'"):
        TextChain("q", ["a"], label="no")
    with pytest.raises(JaxgeomError, match="no chains"):
        load_chains([])


def test_a_run_is_labelled_by_correctness_and_never_shows_the_gold_answer(tmp_path, make_run):
    fields = {"text": ["Add up. So 4.\nFinal: 4", ""], "answer": ["4", None], "gold": ["5", "6"]}
    make_run(tmp_path, [np.ones((2, 3))] * 2, {"task": "gsm8k"}, correct=[False, None], **fields)
    assert list(load_chains(tmp_path)) == [
        TextChain("Question 0", ["Add up.", "So 4.", "Final: 4"], "4", False, "0"),
        TextChain("Question 1", [], "", None, "1"),
    ]


@pytest.mark.parametrize(("delimiter", "answer"), [(None, ""), ("Answer:", "paris, I think")])
def test_a_free_text_answer_does_not_give_its_label_away(tmp_path, make_run, delimiter, answer):
    task = dataclasses.replace(TASKS["prompts"], delimiter=delimiter)
    text = "It lies on a river.\nAnswer: paris, I think"
    stored, correct = zip(
        *(grade(task, Example("0", gold=gold), text) for gold in ("Paris", "Lyon")), strict=True
    )
    fields = {"text": [text] * 2, "answer": stored, "correct": correct}
    make_run(tmp_path, [np.ones((2, 3))] * 2, {"delimiter": delimiter}, **fields)
    assert [(c.answer, c.label) for c in load_chains(tmp_path)] == [(answer, True), (answer, False)]


def eobqa_like(rows):
    verdicts = ["yes"] * eobqa.VALID + ["no", "?", "fact1"] * rows
    lines = (f"{i // 2}\t{i % 2 + 1}\tq{i // 2}\ta\tf\tg\t{verdicts[i]}\n" for i in range(rows))
    return ("QID\tChain#\tQuestion\tAnswer\tFact1\tFact2\tTurk\n" + "".join(lines)).encode()


@pytest.fixture
def replies(monkeypatch):
    """What a local stand-in for eOBQA's host answers, in order."""
    waiting = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = waiting.pop(0)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(eobqa, "URL", f"http://127.0.0.1:{server.server_port}/chains.tsv")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield waiting
        server.shutdown()


def test_eobqa_is_downloaded_once_and_only_if_whole(tmp_path, replies):
    replies += [(404, b""), (200, b"<html>Sign in</html>"), (200, eobqa_like(500))]
    for cause in ("404", "no column", "998 chains"):
        with pytest.raises(JaxgeomError, match=f"{cause}.*data="):
            eobqa.download_eobqa(tmp_path)
        assert not list(tmp_path.iterdir())
    replies += [(200, eobqa_like(998))] * 2
    path = eobqa.download_eobqa(tmp_path)
    assert eobqa.download_eobqa(tmp_path) == path and len(replies) == 1
    assert load_chains(path).chains[1] == TextChain("q0", ["f", "g"], "a", True, "0/2")


def test_the_real_eobqa_has_the_published_counts(shared):
    assert eobqa.is_whole_eobqa(load_chains(shared / "data/eobqa/obqa_chains.tsv"))


def test_the_energy_of_a_slice_is_saved_apart_from_its_run(make_run, tmp_path, tiny_bert):
    from jaxgeom import energy

    texts = [f"Ban {word}. Del dit." for word in ("fan", "gel", "kit")]
    run = make_run(tmp_path / "run", [np.ones((2, 4))] * 3, text=texts)
    with pytest.raises(JaxgeomError, match="slice"):
        energy(run[1:], model=tiny_bert)
    assert energy(run[1:], tmp_path / "part", model=tiny_bert).table.id.tolist() == ["1", "2"]
    assert not (run.path / "results").exists()
