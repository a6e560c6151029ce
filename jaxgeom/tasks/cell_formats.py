"""A workbook's numbers and dates under their number formats, which openpyxl does not apply."""

import re
from datetime import date, time, timedelta
from decimal import ROUND_HALF_UP, Decimal, localcontext

# Dates in these formats are spelled by each reader's own system.
_SYSTEM_DATES = {"mm-dd-yy": "yyyy-mm-dd", "m/d/yy h:mm": "yyyy-mm-dd h:mm"}
_DECORATION = re.compile(r'"[^"]*"|[\\_*].|\[(?:\$[^]]*|[A-Za-z]{3,})]|[ ($€£¥)]')
_DIGITS = re.compile(r"[#,]*(?P<whole>0*)(?<!,)(?:\.(?P<zeros>0*)(?P<spare>#*))?(?P<percent>%?)")
_DATE_PARTS = {"yyyy": "%Y", "yy": "%y", "mmmm": "%B", "mmm": "%b", "mm": "%m", "m": "%-m"}
_DATE_PARTS |= {"dddd": "%A", "ddd": "%a", "dd": "%d", "d": "%-d", "am/pm": "%p"}
_DATE_PARTS |= {"hh:mm": "%H:%M", "h:mm": "%-H:%M", ":ss": ":%S", "\\": "", '"': ""}
_DATE_PART = re.compile("|".join(map(re.escape, _DATE_PARTS)))


def formatted(value: float | date | time | timedelta, code: str) -> str | None:
    """The digits or the date that an English spreadsheet shows; None under a rarer format."""
    code = _SYSTEM_DATES.get(code, code).partition(";")[0]
    if isinstance(value, date | time):
        code = re.sub(r"\[\$.*?]", "", code.lower())
        pattern = _DATE_PART.sub(lambda part: _DATE_PARTS[part[0]], code)
        pattern = pattern.replace("H", "I") if "%p" in pattern else pattern
        is_known = not re.search(r"\w", _DATE_PART.sub("", code)) and "%m:" not in pattern
        return value.strftime(pattern) if is_known else None
    if isinstance(value, timedelta):
        return None
    # Spreadsheets keep 15 digits, so that 0.1 + 0.2 is 0.3.
    number = Decimal(value if isinstance(value, int) else f"{value:.15g}")
    if code.lower() in ("general", "@") or "E+" in code:
        return f"{number:f}"
    if not (digits := _DIGITS.fullmatch(_DECORATION.sub("", code))):
        return None
    zeros, spare = len(digits["zeros"] or ""), len(digits["spare"] or "")
    with localcontext(rounding=ROUND_HALF_UP):
        rounded = f"{number * 100 ** len(digits['percent']):.{zeros + spare}f}"
    whole, _, decimals = rounded.partition(".")
    text = f"{whole.zfill(len(digits['whole']))}.{decimals.rstrip('0').ljust(zeros, '0')}"
    return text.removesuffix(".") + digits["percent"]
