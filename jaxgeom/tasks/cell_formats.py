"""A workbook's numbers and dates under their number formats, which openpyxl does not apply."""

import re
from datetime import date, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Decimal, localcontext

# Dates in these formats are spelled by each reader's own system.
_SYSTEM_DATES = {"mm-dd-yy": "yyyy-mm-dd", "m/d/yy h:mm": "yyyy-mm-dd h:mm"}
_QUOTED = r'"[^"]*"|\\.'
_DIGITS = re.compile(r"(?P<whole>[#,0]*[#0])(\.(?P<zeros>0*)(?P<spare>#*))?(?P<power>E\+00)?")


def formatted(value: float | date | time | timedelta, code: str) -> str | None:
    """The value as an English spreadsheet shows it, or None under a format that is not known."""
    code = re.sub(r"\[\$([^]-]*)[^]]*]", r'"\1"', _SYSTEM_DATES.get(code, code))  # currency
    code = re.sub(rf"({_QUOTED})|\[[A-Za-z]{{3,}}]|[_*].", r"\1", code)  # colours and alignment
    sections = code.split(";")  # for positive numbers, negative ones and zero
    if isinstance(value, timedelta):
        return None
    if isinstance(value, date | time):
        return _moment(value, sections[0])
    if value < 0 and len(sections) > 1:
        return _number(-value, sections[1])
    return _number(value, sections[0])


def _number(value: float, code: str) -> str | None:
    # Spreadsheets keep 15 digits, so that 0.1 + 0.2 is 0.3.
    number = abs(Decimal(value if isinstance(value, int) else f"{value:.15g}"))
    sign, bare = "-" * (value < 0), re.sub(_QUOTED, lambda text: " " * len(text[0]), code)
    if code.lower() in ("general", "@"):
        return f"{sign}{number:f}"
    digits = _DIGITS.search(bare)
    if not digits or re.search(r"[^-+ ()%$€£¥]", _DIGITS.sub("", bare, 1)):
        return None
    number *= 100 ** bare.count("%")
    zeros, spare = len(digits["zeros"] or ""), len(digits["spare"] or "")
    with localcontext(rounding=ROUND_HALF_UP):
        if digits["power"]:
            mantissa, power = f"{number:.{zeros}E}".split("E")
            text = f"{mantissa}E{int(power) if number else 0:+03}"
        else:
            whole, _, decimals = f"{number:.{zeros + spare}f}".partition(".")
            whole = f"{int(whole):,}" if "," in digits["whole"] else whole
            decimals = decimals.rstrip("0").ljust(zeros, "0")
            text = f"{whole.zfill(digits['whole'].count('0'))}.{decimals}".removesuffix(".")
    return f"{sign}{_literal(code[: digits.start()])}{text}{_literal(code[digits.end() :])}".strip()


def _moment(value: date | time, code: str) -> str | None:
    at = datetime.combine(date(1900, 1, 1), value) if isinstance(value, time) else value
    tokens = re.findall(rf"{_QUOTED}|AM/PM|y+|m+|d+|h+|s+|.", code, re.IGNORECASE)
    units = [token[0].lower() if token[0].isalpha() else "" for token in tokens]
    named = {"yyyy": "%Y", "yy": "%y", "mmmm": "%B", "mmm": "%b", "dddd": "%A", "ddd": "%a"}
    counted = {"m": "%m", "d": "%d", "h": "%I" if "a" in units else "%H", "s": "%S"}
    text = ""
    for index, (token, unit) in enumerate(zip(tokens, units, strict=True)):
        if pattern := (named | {"am/pm": "%p"}).get(token.lower()):
            text += at.strftime(pattern)
        elif unit in counted and len(token) < 3:
            # After hours or before seconds, "m" stands for minutes.
            before, after = "".join(units[:index]), "".join(units[index + 1 :])
            is_minute = unit == "m" and (before.endswith("h") or after.startswith("s"))
            text += f"{int(at.strftime('%M' if is_minute else counted[unit])):0{len(token)}}"
        elif re.fullmatch(r"[A-Za-z0#[]+", token):
            return None
        else:
            text += _literal(token)
    return text


def _literal(code: str) -> str:
    return re.sub(r'"([^"]*)"|\\(.)', r"\1\2", code)
