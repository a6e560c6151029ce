"""The user's other columns, as values that are the same whichever format held them."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Sequence

from jaxgeom.errors import notices
from jaxgeom.tasks.cells import AmongSemicolons, Row
from jaxgeom.tasks.numerals import DECIMAL_COMMA, GROUPED_OR_DECIMAL, without_separators
from jaxgeom.tasks.task import Label

# No leading zero, and no more digits than a float holds exactly: those are names.
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?([eE][-+]?\d{1,2})?", re.ASCII)
_DECIMAL_POINT = re.compile(r"[-−]?(?![1-9]\d{0,2}\.\d{3}$)\d+\.\d+")
_ACCOUNTANTS_MINUS = re.compile(r"\(\d[\d.,]*\)|\d[\d.,]*-")
# How pandas, R and spreadsheets write a gap. Among words, "NA" may be a word.
_GAP = re.compile(r"nan|n/?a|null|none|#n/a|#[a-z/0]+[!?]", re.IGNORECASE)


def read_labels(rows: Sequence[Row]) -> list[dict[str, Label]]:
    """Each row's labels. A column is of numbers, or of true and false, if all of its cells are."""
    written = defaultdict[str, set[str]](set)
    for row in rows:
        for name, text in row.others.items():
            written[name].add(text)
    has_comma = any(DECIMAL_COMMA.fullmatch(text) for texts in written.values() for text in texts)
    values = {name: _values(name, texts, has_comma) for name, texts in written.items()}
    return [
        {name: values[name][text] for name, text in row.others.items() if text in values[name]}
        for row in rows
    ]


def _values(name: str, texts: Collection[str], has_comma: bool) -> dict[str, Label]:
    """`has_comma` says that some label of the table has a decimal comma."""
    doubts = [DECIMAL_COMMA, _ACCOUNTANTS_MINUS]
    among_semicolons = any(isinstance(text, AmongSemicolons) for text in texts)
    if has_comma or (among_semicolons and not any(map(_DECIMAL_POINT.fullmatch, texts))):
        doubts.append(GROUPED_OR_DECIMAL)
    as_text: dict[str, Label] = {text: str(text) for text in texts}
    filled = [text for text in texts if not _GAP.fullmatch(text)]
    if filled and all(text.lower() in ("true", "false") for text in filled):
        return {text: text.lower() == "true" for text in filled}
    unclear = {text for text in filled if any(doubt.fullmatch(text) for doubt in doubts)}
    if not all(text in unclear or _NUMBER.fullmatch(_plain(text)) for text in filled):
        return as_text
    if unclear:
        notices.warning(
            f"The column {name!r} is kept as text, since {min(unclear)!r} can be read in two "
            "ways; if it holds numbers, write them as 1500 or -1.5."
        )
        return as_text
    numbers = {text: json.loads(_plain(text)) for text in filled}
    if not numbers or len(set(numbers.values())) < len(numbers):  # 3.10 is not 3.1.
        return as_text
    whole = all(number == int(number) and abs(number) < 1e15 for number in numbers.values())
    return {text: int(x) if whole else float(x) for text, x in numbers.items()}


def _plain(text: str) -> str:
    return without_separators(text).replace("−", "-")
