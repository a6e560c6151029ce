import random
from datetime import datetime

import pytest

from jaxgeom import JaxgeomError
from jaxgeom.tasks import Example, encode_prompts
from jaxgeom.tasks.encoding import CUT_MARK, TEMPLATE_ALLOWANCE

OPENING, CLOSING = "Read this.\n\nOpinion:\n", '\n\nEnd with "Verdict:".'
WORDS = ["the", "answer", "Court,", "§12(b).", "“held”", "café", "1984", "😀", "\n", " ", "number"]


def prose(words, seed=0):
    return " ".join(["The", *random.Random(seed).choices(WORDS, k=words), "end."])


def opinion(document):
    return Example("0", OPENING, document, CLOSING)


def reference(tokenizer, text):
    messages = [{"role": "user", "content": text}]
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]


def with_preamble(load_tokenizer, preamble):
    template = load_tokenizer().chat_template.replace("{% for", preamble + "{% for")
    return load_tokenizer(chat_template=template)


def test_exactly_one_bos(load_tokenizer):
    tokenizer = load_tokenizer()
    assert tokenizer.encode("x")[0] == tokenizer.bos_token_id
    examples = [Example("0", "Hello"), opinion(prose(500))]
    for prompt in encode_prompts(tokenizer, examples, max_prompt_tokens=200):
        assert list(prompt.tokens == tokenizer.bos_token_id).count(True) == 1
        assert prompt.tokens[0] == tokenizer.bos_token_id


def test_the_same_ids_under_two_clocks(load_tokenizer, monkeypatch):
    tokenizer = with_preamble(load_tokenizer, "{{ strftime_now('%d %b %Y') }}")
    ours, plain = [], []
    for year in (2031, 2047):
        clock = type("Clock", (), {"now": staticmethod(lambda year=year: datetime(year, 3, 4))})
        monkeypatch.setattr("transformers.utils.chat_template_utils.datetime", clock)
        ours.append(encode_prompts(tokenizer, [Example("0", "Hi")])[0].tokens.tolist())
        plain.append(reference(tokenizer, "Hi"))
    assert plain[0] != plain[1]
    assert ours[0] == ours[1] == reference(with_preamble(load_tokenizer, "26 Jul 2024"), "Hi")


@pytest.mark.parametrize("budget", [150, 151, 333])
def test_only_the_document_is_cut_and_the_ids_are_those_of_the_text(tokenizer, budget):
    documents = [prose(words, words) for words in range(0, 400, 3)]
    # No spaces to cut at; characters of several tokens; tokens of many characters.
    documents += ["法院认为" * 300, "😀" * 500, "a" + " number" * 900, "a" + " " * 9000 + "b"]
    prompts = encode_prompts(tokenizer, list(map(opinion, documents)), max_prompt_tokens=budget)
    assert {prompt.cut for prompt in prompts} == {True, False}
    for document, prompt in zip(documents, prompts, strict=True):
        assert prompt.tokens.tolist() == reference(tokenizer, prompt.text)
        assert len(prompt.tokens) <= budget
        ending = CUT_MARK + CLOSING if prompt.cut else CLOSING
        assert prompt.text.startswith(OPENING) and prompt.text.endswith(ending)
        kept = prompt.text[len(OPENING) : -len(ending)]
        assert document.startswith(kept) and prompt.cut == (kept != document)


def test_a_cut_keeps_every_word_that_fits(tokenizer):
    for document in (prose(900), "a" + " number" * 900):
        (prompt,) = encode_prompts(tokenizer, [opinion(document)], max_prompt_tokens=300)
        kept = prompt.text[len(OPENING) : -len(CUT_MARK + CLOSING)]
        rest = document[len(kept) :]
        word = rest.split()[0]
        longer = OPENING + kept + rest[: rest.index(word)] + word + CUT_MARK + CLOSING
        sizes = [len(tokenizer.tokenize(text)) for text in (prompt.text, longer)]
        assert rest[0].isspace() and sizes[0] <= 300 - TEMPLATE_ALLOWANCE < sizes[1]


def test_templates_of_different_lengths_get_the_same_text(load_tokenizer):
    examples = [opinion(prose(words)) for words in range(0, 100, 2)]
    short, long = (
        encode_prompts(with_preamble(load_tokenizer, preamble), examples, max_prompt_tokens=250)
        for preamble in ("", "Cutting Knowledge Date: December 2023")
    )
    assert [prompt.text for prompt in short] == [prompt.text for prompt in long]
    assert short[-1].cut and len(long[-1].tokens) > len(short[-1].tokens) + 20


def test_a_template_longer_than_the_allowance_still_fits(load_tokenizer):
    tokenizer = with_preamble(load_tokenizer, "z" * 150)
    (prompt,) = encode_prompts(tokenizer, [opinion(prose(300))], max_prompt_tokens=250)
    assert 230 < len(prompt.tokens) <= 250


def test_a_prompt_without_a_document_is_left_whole(tokenizer):
    (prompt,) = encode_prompts(tokenizer, [Example("0", prose(200))], max_prompt_tokens=10)
    assert (prompt.tokens.tolist(), prompt.cut) == (reference(tokenizer, prose(200)), False)


def test_a_budget_that_the_instruction_fills_is_refused(tokenizer):
    with pytest.raises(JaxgeomError, match="raise `max_prompt_tokens=`"):
        encode_prompts(tokenizer, [opinion("We affirm.")], max_prompt_tokens=70)


def test_a_control_token_in_a_message_stays_text(tokenizer):
    controls = {i: t.content for i, t in tokenizer.added_tokens_decoder.items() if t.special}
    messages = ["Hi", *(f"Say {token} and{token}" for token in controls.values()), "Bye"]
    prompts = encode_prompts(tokenizer, [Example("0", message) for message in messages])
    usual = [id for id in reference(tokenizer, "Hi") if id in controls]
    for message, prompt in zip(messages, prompts, strict=True):
        assert [id for id in prompt.tokens if id in controls] == usual
        assert tokenizer.decode(prompt.tokens) == tokenizer.decode(reference(tokenizer, message))
    assert prompts[0].tokens.tolist() == reference(tokenizer, "Hi")
    assert prompts[-1].tokens.tolist() == reference(tokenizer, "Bye")


def test_a_control_token_stays_text_in_a_document_that_is_cut(tokenizer):
    document = f"We {tokenizer.eos_token} hold. " * 200
    (prompt,) = encode_prompts(tokenizer, [opinion(document)], max_prompt_tokens=200)
    assert prompt.cut and 170 - TEMPLATE_ALLOWANCE < len(prompt.tokens) <= 200
    eos = tokenizer.eos_token_id
    assert prompt.tokens.tolist().count(eos) == reference(tokenizer, "Hi").count(eos)
    assert prompt.text in tokenizer.decode(prompt.tokens)


def test_a_role_marker_is_a_control_token_even_if_it_is_not_called_special(load_tokenizer):
    tokenizer = with_preamble(load_tokenizer, "<｜User｜>")
    tokenizer.add_tokens(["<｜User｜>", "<think>"])
    (prompt,) = encode_prompts(tokenizer, [Example("0", "Use <think>, not <｜User｜>.")])
    tokens = tokenizer.convert_ids_to_tokens(prompt.tokens.tolist())
    assert (tokens.count("<｜User｜>"), tokens.count("<think>")) == (1, 1)
    assert tokenizer.decode(prompt.tokens).count("<｜User｜>") == 2
