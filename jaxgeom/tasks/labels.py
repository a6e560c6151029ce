"""The user's other columns, as values that are the same whichever format held them."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Sequence

from jaxgeom.tasks.cells import Row
from jaxgeom.tasks.task import Label

# No leading zero, and no more digits than a float holds exactly: those are names.
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?([eE][-+]?\d{1,2})?", re.ASCII)
# How pandas, R and spreadsheets write a gap. Among words, "NA" may be a word.
_GAP = re.compile(r"nan|n/?a|null|none|#n/a|#[a-z/0]+[!?]", re.IGNORECASE)


def read_labels(rows: Sequence[Row]) -> list[dict[str, Label]]:
    """Each row's labels. A column is of numbers, or of true and false, if all of its cells are."""
    written = defaultdict[str, set[str]](set)
    for row in rows:
        for name, text in row.others.items():
            written[name].add(text)
    values = {name: _values(texts) for name, texts in written.items()}
    return [
        {name: values[name][text] for name, text in row.others.items() if text in values[name]}
        for row in rows
    ]


def _values(texts: Collection[str]) -> dict[str, Label]:
    filled = [text for text in texts if not _GAP.fullmatch(text)]
    if filled and all(text.lower() in ("true", "false") for text in filled):
        return {text: text.lower() == "true" for text in filled}
    if filled and all(map(_NUMBER.fullmatch, filled)):
        numbers = {text: json.loads(text) for text in filled}
        if len(set(numbers.values())) == len(numbers):  # 3.10 is not 3.1.
            whole = all(number == int(number) and abs(number) < 1e15 for number in numbers.values())
            return {text: int(x) if whole else float(x) for text, x in numbers.items()}
    return {text: text for text in texts}
