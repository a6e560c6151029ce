"""Numbers as people write them, in one canonical spelling."""

import re

_THOUSANDS = r"(?:,(?:\\! ?)?|\{,\}|\\[, ]|[ \u00a0\u2009\u202f'’])"
UNSIGNED = rf"(?=\.?\d)(?:\d{{1,3}}(?:{_THOUSANDS}\d{{3}}(?!\d))++|\d*+)(?:\.\d++)?"
# Where the comma is the decimal mark, the point groups thousands.
DECIMAL_COMMA = re.compile(r"[-−]?(?![1-9]\d{0,2},\d{3}$)\d[\d.\u00a0\u202f]*,\d+")
GROUPED_OR_DECIMAL = re.compile(r"[-−]?[1-9]\d{0,2}(,\d{3}|(\.\d{3})+)")


def plain_number(text: str) -> str | None:
    """The canonical spelling of `text` if it is one number and nothing else."""
    if not (match := re.fullmatch(rf"([-−]?)(?:\\?[$€£])?({UNSIGNED})", text.strip())):
        return None
    whole, _, fraction = without_separators(match[2]).partition(".")
    digits = f"{whole.lstrip('0') or 0}.{fraction}".rstrip("0").rstrip(".")
    return f"-{digits}" if match[1] and digits != "0" else digits


def without_separators(text: str) -> str:
    """`text`, with no thousands separators in its numbers."""
    return re.sub(UNSIGNED, lambda match: re.sub(r"[^\d.]", "", match[0]), text)
