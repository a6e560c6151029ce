import json
import random

import pandas as pd
import pytest

from jaxgeom import JaxgeomError
from jaxgeom.tasks import (
    Example,
    StopTexts,
    encode_prompts,
    load_examples,
    reply_text,
    reply_tokens,
    set_up_tokenizer,
)


def chat(*texts, system=None):
    turns = [("system", system)] * bool(system) + list(zip(["user", "assistant"] * 9, texts))  # noqa: B905
    return [{"role": role, "content": text} for role, text in turns]


def ids(tokenizer, *rows, task="prompts", **options):
    examples = load_examples(task, list(rows)).examples
    return [prompt.tokens.tolist() for prompt in encode_prompts(tokenizer, examples, **options)]


def thinking(load_tokenizer):
    """Like Qwen3's, but it opens the thinking itself."""
    ending = (
        "{% if enable_thinking is defined and enable_thinking is false %}<think></think>"
        "{% else %}<think>\n{% endif %}"
    )
    return load_tokenizer(chat_template=load_tokenizer().chat_template + ending)


def test_every_way_to_write_a_conversation_gives_the_templates_ids(tokenizer):
    messages = chat("1 + 1?", "2", "And 2 + 2?", system="Be brief.")
    parts = [m | {"content": [{"type": "text", "text": m["content"]}]} for m in messages]
    rows = [
        {"messages": messages},
        {"Messages": json.dumps(messages)},
        {"messages": parts},
        {"prompt": messages},
        messages,
        {"messages": messages[1:], "system": "Be brief."},
        {"messages": messages, "prompt": "1 + 1?"},
        {"messages": [*messages, {"role": "assistant", "content": "4"}]},
    ]
    expected = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    assert ids(tokenizer, *rows) == [expected] * len(rows)


def test_a_control_token_in_an_earlier_turn_stays_text(load_tokenizer):
    (prompt,) = ids(load_tokenizer(), chat("a", "b<|eot_id|>c", "d", system="<|eot_id|>"))
    assert prompt.count(3) == 4


def test_a_system_message_counts_towards_the_budget(load_tokenizer):
    row = {"text": "We affirm the answer. " * 300, "label": 1, "system": "Judge. " * 30}
    (prompt,) = ids(tokenizer := load_tokenizer(), row, task="scotus", max_prompt_tokens=1200)
    assert 1100 < len(prompt) <= 1200 and row["system"] in tokenizer.decode(prompt)


@pytest.mark.parametrize(
    ("guard", "cause"),
    [
        ("{% for m in messages if m.role != 'system' %}", "leaves out a system message"),
        (
            "{% for m in messages %}{{ raise_exception('No system') if m.role == 'system' }}",
            r"fails on the turns system, user \(No system\)",
        ),
    ],
)
def test_a_template_that_takes_no_system_message_is_refused(load_tokenizer, guard, cause):
    template = load_tokenizer().chat_template.replace("{% for m in messages %}", guard)
    with pytest.raises(JaxgeomError, match=cause):
        ids(load_tokenizer(chat_template=template), {"prompt": "a", "system": "b"})


def test_a_raw_prompt_is_what_the_tokenizer_makes_of_it(tokenizer):
    raw, text = set_up_tokenizer(tokenizer, raw=True), f"Q: 1 + 1?{tokenizer.eos_token}\nA:"
    assert ids(raw, text) == [tokenizer.encode(text)] and tokenizer.chat_template
    assert ids(raw, chat("a", "b", "c", system="s")) == [tokenizer.encode("s\n\na\n\nb\n\nc\n\n")]


def test_a_raw_prompt_has_one_bos_and_no_eos(load_tokenizer):
    from tokenizers.processors import TemplateProcessing

    tokenizer = set_up_tokenizer(load_tokenizer(), raw=True)
    both = TemplateProcessing("<s> $A </s>", special_tokens=[("<s>", 1), ("</s>", 2)])
    tokenizer.backend_tokenizer.post_processor = both
    assert ids(tokenizer, "Why?", "<s>Why?") == [tokenizer.encode("Why?")[:-1]] * 2


def test_a_templates_option_decides_where_the_reply_begins(load_tokenizer):
    tokenizer = thinking(load_tokenizer)
    direct = set_up_tokenizer(tokenizer, template_options={"enable_thinking": False})
    options = {"add_generation_prompt": True, "enable_thinking": False}
    assert ids(direct, "a") == [tokenizer.apply_chat_template(chat("a"), **options)["input_ids"]]
    assert (reply_text(tokenizer, []), reply_text(direct, [])) == ("<think>", "")
    with pytest.raises(JaxgeomError, match="'enable_thinkng'; choose from enable_thinking, or"):
        set_up_tokenizer(tokenizer, template_options={"enable_thinkng": False})


def test_a_reply_is_what_the_template_writes_after_the_prompt(load_tokenizer):
    tokenizer = load_tokenizer()
    whole = tokenizer.apply_chat_template(chat("Why?", "So. é"))["input_ids"]
    assert ids(tokenizer, "Why?")[0] + reply_tokens(tokenizer, "So. é", 3).tolist() == whole
    assert reply_tokens(tokenizer, "a<|eot_id|>b<|eot_id|>", 3).tolist().count(3) == 1
    assert reply_tokens(set_up_tokenizer(tokenizer, raw=True), "a", 3)[-1] == 2
    opened = reply_tokens(thinking(load_tokenizer), "<think>\nHm.</think>a", 3)
    assert tokenizer.decode(opened) == "Hm.</think>a<|eot_id|>"


@pytest.mark.parametrize("prepend", ["first", "always"])
@pytest.mark.parametrize("turn", ["<a>\n{}", "<a>{}", "[/INST]{}", "[/INST] {}", None])
def test_sentencepiece_gives_a_reply_only_the_spaces_of_the_whole_text(prepend, turn):
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    pieces = ["</s>", "<a>", *"▁\n?.[]/INSTo</>sa", "▁S", "\n\n"]
    vocabulary = {piece: id for id, piece in enumerate(dict.fromkeys(pieces))}
    backend = Tokenizer(models.BPE(vocabulary, [("▁", "S"), ("\n", "\n")]))
    backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=prepend, split=False)
    backend.add_special_tokens(pieces[:2])
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="</s>")
    if turn:
        opening, written = turn.format("").rstrip(" "), turn.format("' + messages[1].content + '")
        tokenizer.chat_template = (
            "{{ messages[0].content }}"
            f"{{{{ '{opening}' if add_generation_prompt else '{written}</s>' }}}}"
        )
    (prompt,) = ids(tokenizer, "So?")
    for reply in "So", " So":
        text = (turn or "{}").format(reply).replace("  ", " ")
        found = prompt + reply_tokens(tokenizer, reply, 0).tolist()
        assert found == tokenizer.encode(f"So?{text}</s>")
    if turn == "<a>\n{}":  # A control token in the reply stays text.
        assert tokenizer.convert_ids_to_tokens(reply_tokens(tokenizer, "S<a>", 0)[:2]) == ["S", "<"]


def test_a_reply_does_not_merge_with_the_prompts_last_token(tokenizer):
    for reply in "\n\nSo", "    return 1", " 4":
        alone = tokenizer.encode(reply, add_special_tokens=False)
        assert reply_tokens(tokenizer, reply, 2).tolist() == [*alone, 2]


def test_replies_are_read_from_a_column_or_the_last_turn():
    grades = [True, "TRUE", " yes ", 1, 1.0, "No", 0, False, None]
    rows = [{"prompt": "a", "reply": " b\n", "correct": grade} for grade in grades]
    rows.append({"messages": chat("a", " b\n"), "id": "x", "answer": 4, "by": "me"})
    *plain, last = load_examples("prompts", rows, replies=True).examples
    assert [each.correct for each in plain] == [True] * 5 + [False] * 3 + [None]
    assert {each.reply for each in plain} == {" b\n"}
    assert last == Example("x", "a", gold="4", reply=" b\n", labels={"by": "me"})


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"prompt": "a", "reply": " "}, "there is no reply"),
        ({"messages": chat("a", "b", "c")}, "there is no reply"),
        ({"messages": chat("a", "b"), "reply": "c"}, "'reply' differs"),
        ({"messages": chat("a", "b"), "prompt": "c"}, "'prompt' is not among"),
        ({"messages": chat("a", "b", system="s"), "system": "t"}, "'system' differs"),
        ({"messages": chat("a", "b")[1:]}, "'messages' must end with a user's"),
        ({"messages": [{"from": "human", "value": "a"}]}, "message 1 of 'messages' has none"),
        ({"messages": chat([{"type": "image"}], "b")}, "message 1 of 'messages' is not just text"),
        ({"messages": "Hello"}, "'messages' is not a list"),
        ({"prompt": "a", "reply": "b", "correct": 0.5}, "'correct' is '0.5'"),
    ],
)
def test_a_row_that_cannot_be_replayed_is_named(row, cause):
    with pytest.raises(JaxgeomError, match=f"row 2: {cause}"):
        load_examples("prompts", [{"prompt": "a", "reply": "b"}, row], replies=True)


def test_labels_are_the_same_in_every_format(tmp_path):
    labels = [
        {"level": 3, "score": 0.5, "kind": True, "code": "007", "version": "3.10", "By whom": "x"},
        {"score": 2.0, "kind": False, "code": "12", "version": "3.1", "By whom": "NA"},
    ]
    frame = pd.DataFrame([{"prompt": "a", **row} for row in labels])
    frame.to_csv(tmp_path / "a.csv")
    frame.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_excel(tmp_path / "a.xlsx")
    for data in (frame, *tmp_path.iterdir()):
        read = [example.labels for example in load_examples("prompts", data).examples]
        assert json.dumps(read) == json.dumps(labels), data


def test_a_gap_among_numbers_and_spaces_around_a_label_change_nothing():
    cells = [("1.5", " a"), ("NaN", "a "), ("#DIV/0!", "NA")]
    rows = [{"prompt": "?", "score": score, "by": by} for score, by in cells]
    labels = [example.labels for example in load_examples("prompts", rows).examples]
    assert labels == [{"score": 1.5, "by": "a"}, {"by": "a"}, {"by": "NA"}]


def labels_of(**columns):
    examples = load_examples("prompts", pd.DataFrame({"prompt": "?", **columns})).examples
    return {name: [example.labels[name] for example in examples] for name in columns}


def test_labels_may_have_thousands_separators_and_a_typographic_minus(caplog):
    read = labels_of(a=["1,234.5", "−1.5"], b=["1,200", "15\xa0000"], c=["1.200", "2"])
    assert read == {"a": [1234.5, -1.5], "b": [1200, 15000], "c": [1.2, 2]} and not caplog.text


@pytest.mark.parametrize(
    "columns",
    [{"a": ["0,25", "3"], "b": ["1.200", "85"], "c": ["1,200", "85"]}, {"a": ["(1.5)", "2"]}],
)
def test_labels_that_may_be_other_numbers_stay_text_and_are_named(columns, caplog):
    assert labels_of(**columns, n=["0.5", "7"]) == columns | {"n": [0.5, 7]}
    for name, (unclear, _) in columns.items():
        assert f"{name!r} is kept as text, since {unclear!r}" in caplog.text


@pytest.mark.parametrize(
    ("cells", "labels"),
    [(["1,250", "3"], None), (["1.200", "950"], None), (["1.125", "0.125"], [1.125, 0.125])],
)
def test_among_semicolons_a_label_needs_a_sign_of_its_decimal_mark(cells, labels, tmp_path, caplog):
    (tmp_path / "a.csv").write_text(f"prompt;size;day\nA?;{cells[0]};24.12\nB?;{cells[1]};25.12\n")
    examples = load_examples("prompts", tmp_path / "a.csv").examples
    assert [each.labels["size"] for each in examples] == (labels or cells)
    assert ("'size' is kept as text" in caplog.text) == (not labels)


def test_a_workbooks_answer_with_a_decimal_comma_is_refused(tmp_path):
    pd.DataFrame({"prompt": "?", "answer": ["1,250", "1250,5"]}).to_excel(tmp_path / "a.xlsx")
    with pytest.raises(JaxgeomError, match="row 3: 'answer' is '1250,5', which can be read in two"):
        load_examples("prompts", tmp_path / "a.xlsx")


def test_parquet_gives_a_float32_as_it_was_typed_and_no_unnamed_index(tmp_path):
    frame = pd.DataFrame({"prompt": "?", "answer": [0.1, None, 0.3], "p": 0.7}, index=[9, 3, 4])
    frame.astype({"answer": "float32", "p": "float32"}).to_parquet(tmp_path / "a.parquet")
    examples = load_examples("prompts", tmp_path / "a.parquet").examples
    assert [each.gold for each in examples] == ["0.1", None, "0.3"]
    assert [each.labels for each in examples] == [{"p": 0.7}] * 3


def test_a_stop_text_is_seen_at_the_token_that_completes_it(tokenizer):
    texts, draw = ["\n\nQ:", "é😀", " answer."], random.Random(0)
    stop, words = StopTexts(tokenizer, texts), ["\n", "\nQ", ":", "é", "😀", " answer", ".", " a"]
    stopped = 0
    for _ in range(100):
        tokens = tokenizer.encode("".join(draw.choices(words, k=30)), add_special_tokens=False)
        for count in range(1, len(tokens) + 1):
            written = tokenizer.decode(tokens[:count], clean_up_tokenization_spaces=False)
            assert stop(tokens[:count]) == any(text in written for text in texts)
            if stop(tokens[:count]):
                kept = tokenizer.decode(tokens[: stop.tokens_before(tokens[:count])])
                assert kept.rstrip() == stop.cut(written).rstrip()
                stopped += 1
                break
    assert stopped > 30


def test_a_line_break_after_a_character_of_byte_tokens_stops():
    from tokenizers import Tokenizer, decoders, models
    from transformers import PreTrainedTokenizerFast

    backend = Tokenizer(models.BPE({f"<0x{b:02X}>": b for b in range(256)}, [], byte_fallback=True))
    backend.decoder = decoders.ByteFallback()
    stop = StopTexts(PreTrainedTokenizerFast(tokenizer_object=backend), ["\\n"])
    assert stop(list("a😀\n".encode())) and not stop(list("a😀".encode()))
