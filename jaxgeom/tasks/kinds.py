"""The kind of an example's answer, which decides how replies are read and compared."""

import re
from string import ascii_uppercase

from jaxgeom.tasks.formulas import Formulas
from jaxgeom.tasks.letters import POLAR, Letters, YesOrNo, options_in
from jaxgeom.tasks.phrases import Phrases
from jaxgeom.tasks.quantities import Quantities, read_quantity
from jaxgeom.tasks.statements import plain, statements
from jaxgeom.tasks.task import Example, Task

Kind = Quantities | Formulas | Letters | YesOrNo | Phrases
"""Each `read`s the answers that a statement puts forward, `conclude`s those of a reply that marks
none, and says whether two are the `same`, or None if that was not decided in time."""

_LETTER = re.compile(r"\(?([A-Za-z])(?:\)|\) .*)?")
_FORMULA = re.compile(
    r"\\[a-zA-Z]|[√π]|^(?!.*[A-Za-z]{2})(?=.*[\w)][ ]*[+*^=] *[\w(]).*$|^[(\[]-?\d.*,"
)


def kind_of(task: Task, example: Example) -> tuple[Kind, str | None]:
    """The kind, and the gold as an answer of that kind is recorded."""
    gold = example.gold
    if task.answer_kind == "label":
        choices = example.choices or ("",) * len(task.labels)
        return Letters(dict(zip(task.labels, choices, strict=False))), gold
    if gold is None:
        kinds: dict[str, Kind] = {"number": Quantities(), "math": Formulas()}
        return kinds.get(task.answer_kind, Phrases(None)), None
    # A gold may be a worked solution that ends in its answer.
    gold = gold.rpartition("####")[2].strip() or gold
    if "\\boxed" in gold:
        gold = [gold, *(statement.text for statement in statements(gold, None))][-1]
    is_name = task.answer_kind == "text" and re.match(r"0\d", gold)  # 007 is not seven.
    if not is_name and (quantity := read_quantity(gold)):
        value, unit = quantity
        if task.answer_kind == "text" or not unit or "\\text" in gold:
            is_year = task.answer_kind == "text" and bool(re.fullmatch(r"1\d{3}|20\d\d", gold))
            return Quantities(unit, example.message, is_year), value
    if task.answer_kind != "text" or _FORMULA.search(gold):
        listed = re.search(r",|\\pm", re.sub(r"[(\[][^()\[\]]*[)\]]", "", gold)) is not None
        return Formulas(listed), re.sub(r"^\$+(.*?)\$+$", r"\1", gold)
    word = plain(gold).strip().rstrip(".")
    if letter := _LETTER.fullmatch(word):
        options = options_in(example.message)
        return Letters(options or dict.fromkeys(ascii_uppercase, "")), letter[1].upper()
    if word.casefold() in POLAR:
        return YesOrNo(), word.casefold()
    gold = gold.rstrip(".") or gold
    return Phrases(gold, example.message), gold
