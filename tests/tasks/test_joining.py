"""A SentencePiece tokenizer adds no space to, and drops none from, a text that follows another."""

from dataclasses import replace

import pytest
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from jaxgeom.tasks import TASKS, Example, StopTexts, forcing_tokens, reply_tokens
from jaxgeom.tasks.forced import ForcedReplies, answer_ids

GSM8K = TASKS["gsm8k"]


@pytest.fixture(params=["first", "always", "normalizer"], scope="module")
def pieces(request):
    """As Mistral's files add the space, and as the later and the earlier ones of Llama 2 do."""
    merges = [("▁", "F"), ("▁", "B"), ("▁", "Q"), ("\n", "\n")]
    names = ["</s>", "▁", "\n", *map(chr, range(33, 127)), *map("".join, merges)]
    backend = Tokenizer(models.BPE({name: id for id, name in enumerate(names)}, merges))
    if request.param == "normalizer":
        steps = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        backend.normalizer = normalizers.Sequence(steps)
    else:
        backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=request.param, split=False)
    steps = [decoders.Replace("▁", " "), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    backend.decoder = decoders.Sequence(steps)
    return PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="</s>")


@pytest.mark.parametrize(
    ("chain", "added"),
    [("So", "\n\nFinal:"), ("So\n", "Final:"), ("<think>So", "\n</think>\n\nFinal:")],
)
def test_a_forced_answer_has_the_tokens_of_the_whole_text(pieces, chain, added):
    tokens = pieces.encode(chain)
    tokens += forcing_tokens(pieces, GSM8K, tokens) + answer_ids(pieces, GSM8K, "12")
    assert tokens == pieces.encode(f"{chain}{added} 12")


def test_a_forced_reply_keeps_its_space_after_a_delimiter_that_ends_in_a_letter(pieces):
    task = replace(TASKS["arc"], delimiter="I pick")
    replies = ForcedReplies(pieces, task, Example("", choices=("ice", "steam")))
    assert replies.answer(pieces.convert_tokens_to_ids(["▁B"])) == "B"


@pytest.mark.parametrize("reply", ["Final", " Final", "\nFinal", "0"])
def test_a_replayed_reply_gains_no_space(pieces, reply):
    tokens = pieces.encode("So?") + reply_tokens(pieces, reply, None).tolist()
    assert pieces.decode(tokens) == f"So?{reply}</s>"


@pytest.mark.parametrize(("stop", "kept"), [(" Q:", "aQ: b"), ("Q:", "a"), ("\n\n", "aQ: b Q: c")])
def test_a_stop_text_is_met_where_the_whole_text_has_it(pieces, stop, kept):
    tokens, stops = pieces.encode("aQ: b Q: c\n\nd"), StopTexts(pieces, [stop])
    end = next(count for count in range(len(tokens)) if stops(tokens[:count]))
    assert pieces.decode(tokens[:end]) == kept + stop
    assert pieces.decode(tokens[: stops.tokens_before(tokens[:end])]) == kept
