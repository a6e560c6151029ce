import json

import pytest
from tokenizers import Tokenizer

from jaxgeom.models import Checkpoint
from tests.models.folders import edit_json, set_template


@pytest.mark.parametrize("label", ["LlamaTokenizerFast", "Qwen2Tokenizer", "GPT2Tokenizer", None])
def test_the_ids_are_those_of_the_file_whatever_its_label(folder, label):
    edit_json(folder / "tokenizer_config.json", tokenizer_class=label, legacy=True)
    text, tokenizer = "Think step  by step:\n 12 é<|eot_id|> A", Checkpoint.open(folder).tokenizer()
    ids = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids
    assert tokenizer.encode(text) == ids
    assert tokenizer.decode(ids) == f"<s>{text}"


def test_special_tokens_that_only_the_class_implies_are_known(folder):
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "LlamaTokenizerFast"}')
    tokenizer = Checkpoint.open(folder).tokenizer()
    assert (tokenizer.bos_token_id, tokenizer.eos_token_id, len(tokenizer)) == (1, 2, 307)


@pytest.mark.parametrize("special", [True, False])
@pytest.mark.parametrize(
    "ending",
    [
        "<|over|>\n",
        " \n<|over|>{% if loop.last %}<|pad|>{% endif %}",
        "{% if not loop.last %}<|over|>{% endif %}",
        "{% if m.role == 'user' %}<|pad|>{% else %}<|over|>{% endif %}",
        "<|over|>{% if loop.index > 2 %}{{ raise_exception('One question only') }}{% endif %}",
    ],
)
def test_the_templates_end_of_turn_stops_and_is_no_part_of_the_text(folder, ending, special):
    added = json.loads((folder / "tokenizer.json").read_text())["added_tokens"]
    over = added[0] | {"id": 307, "content": "<|over|>", "special": special}
    edit_json(folder / "tokenizer.json", added_tokens=[*added, over])
    set_template(folder, ending)
    checkpoint = Checkpoint.open(folder)
    assert checkpoint.stop_tokens() == {2, 307}
    assert checkpoint.tokenizer().decode([307], skip_special_tokens=True) == ""


@pytest.mark.parametrize(
    "template", ["{% for m in messages %}{{ m.role }}: {{ m.content }}\n\n{% endfor %}", "{{", None]
)
def test_ordinary_text_never_stops(folder, template):
    edit_json(folder / "tokenizer_config.json", chat_template=template)
    assert Checkpoint.open(folder).stop_tokens() == {2}


@pytest.mark.slow
def test_opening_a_model_does_not_import_torch(folder, run_python):
    printed = run_python(f"""
import sys
from transformers import PreTrainedTokenizerFast
before = "torch" in sys.modules  # as under transformers 5.17, where nothing can avoid it
from jaxgeom.models import Checkpoint, Decoder
checkpoint = Checkpoint.open({str(folder)!r})
Decoder.load(checkpoint), checkpoint.identity
print("torch" in sys.modules and not before)
""")
    assert printed.strip() == "False"
