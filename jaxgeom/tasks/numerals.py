"""Numbers as people write them, in one canonical spelling."""

import re

_THOUSANDS = r"(?:,(?:\\! ?)?|\{,\}|\\[, ]|[ \u00a0\u2009\u202f'’])"
_WHOLE = rf"\d{{1,3}}(?:{_THOUSANDS}\d{{3}}(?!\d))++|\d*+"
UNSIGNED = rf"(?=\.?\d)(?:{_WHOLE})(?:\.\d++)?"
_NUMBER = re.compile(
    r"(?P<sign>(?<![\w)])[-−])?(?:\\?[$€£])?"
    rf"(?=\.?\d)(?P<whole>{_WHOLE})(?:\.(?P<fraction>\d+))?"
)


def plain_number(text: str) -> str | None:
    """The canonical spelling of `text` if it is one number and nothing else."""
    match = _NUMBER.fullmatch(text.strip())
    return _canonical(match) if match else None


def respell_leading_number(text: str) -> str:
    """`text`, with the number that it starts with, if any, in its canonical spelling."""
    match = _NUMBER.match(text)
    return _canonical(match) + text[match.end() :] if match else text


def without_separators(text: str) -> str:
    """`text`, with no thousands separators in its numbers."""
    return re.sub(UNSIGNED, lambda match: re.sub(r"[^\d.]", "", match[0]), text)


def _canonical(match: re.Match[str]) -> str:
    whole = re.sub(r"\D", "", match["whole"]).lstrip("0") or "0"
    digits = f"{whole}.{match['fraction'] or ''}".rstrip("0").rstrip(".")
    return f"-{digits}" if match["sign"] and digits != "0" else digits
