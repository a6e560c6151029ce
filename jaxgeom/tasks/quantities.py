"""Answers that are numbers: a whole expression is read, never a piece of one."""

import re
import unicodedata
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction

from jaxgeom.tasks.equivalence import equivalent
from jaxgeom.tasks.numerals import UNSIGNED, plain_number, without_separators
from jaxgeom.tasks.statements import (
    ALTERNATIVE,
    BRACED,
    REASON,
    Found,
    blank,
    echo,
    in_bold,
    is_denied,
    plain,
    sentences,
    shifted,
)

_SCALES = {"hundred": 2, "thousand": 3, "million": 6, "billion": 9, "trillion": 12}
_WORDS = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen"
_WORDS += " fifteen sixteen seventeen eighteen nineteen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_SPELLED = {word: value for value, word in enumerate(_WORDS.split())}
_SPELLED |= {word: 10 * value for value, word in enumerate(_TENS.split(), 2)}
_UNITS = {"kg": "kilogram", "g": "gram", "km": "kilometer", "cm": "centimeter", "m": "meter"}
_UNITS |= {"mm": "millimeter", "l": "liter", "ml": "milliliter", "lb": "pound", "ft": "feet"}
_UNITS |= {"s": "second", "sec": "second", "min": "minute", "h": "hour", "hr": "hour"}

_SIGNS = r"(?:times|cdot|div|approx|pm|[lgn]eq?)(?![a-z])"
_OPERATOR = rf"(?:\*\*|[-−–+*/^×÷·=≈±≤≥≠]|[<>]=?|\\{_SIGNS}|(?<= )x(?= +\d)|(?<=\d):(?=\d))"
_LETTER = r"(?<![^\W\d])[A-Za-z](?![^\W\d_]|['’])"
_BRACKETED = r"\((?:\\[a-z]++|\((?:[^()])*+\)|(?![a-z]{2})[^(),])++\)"
_SYMBOL = rf"\\(?!{_SIGNS})[A-Za-z]++(?:\[\d+\])?|[π√∞¼-¾⅐-⅞]"
_ATOM = rf"(?:{UNSIGNED}(?:[eE][-+]?\d++)?|{_SYMBOL}|{BRACED}|{_BRACKETED}|{_LETTER})"
_MIXED = rf"(?<=\d) +(?:and +)?(?=\d+/\d)| +(?={_SYMBOL})|(?<=[a-z]) +(?={BRACED})"
_TERM = rf"(?:(?:[-−–±]|\\pm) {{0,2}})?{_ATOM}(?:(?:{_MIXED})?{_ATOM}|[²³]|!(?=[ ]*[-+*/=]))*+"
_EXPRESSION = re.compile(
    rf"(?<![^\W_]){_TERM}(?:(?: *\\?%)?\s*{_OPERATOR}\s*{_TERM})*+"
    rf"(?: +(?:{'|'.join(_SCALES)})\b)*(?: *(?:\\?%|per ?cent\b))?"
)
_IN_WORDS = re.compile(
    rf"(?:^ *|\b(?:is|are|has|have) +)((?:{'|'.join(_SPELLED)})(?:[- ](?:{'|'.join(_SPELLED)}))?)"
    rf"\b(?![- ](?:of|half|third|quarter|{'|'.join(_SCALES)}))",
    re.I,
)
_NO_VALUE = re.compile(r"\^\{?\\circ\}?|\\(?:degree|[;:])|(?<![\d,])\\[, !]|\\[, ](?!\d)|~")
_DASH = re.compile(r"(?:^|(?<=[a-z]{2}) )[-–] (?=\S)", re.M)  # of a list or a sentence: no minus
_UNIT_POWER = re.compile(r"(?<=[ \d][a-z]{2})\s*\^\{?[23]\}?|(?<= m)\s*\^\{?[23]\}?")
_RESULT = re.compile(
    r"[=≈]|\b(?:is|are|was|were|be|has|have|had|equals?|makes?|gives?|gets?|total of)\b"
)
_CIRCUMSTANCE = re.compile(
    r"\b(?:in|on|at|for|after|before|per|over|during|from|with|among|across|each|every|all|the"
    r"|out of|step|day|week|year) +$",
    re.I,
)
_WORKING = re.compile(r"=|\b(?:To|First|Let|So|Thus|Therefore)\b")
_WHEN = re.compile(r"\b(?:when|after)\b")
_UNIT = re.compile(r"°?| *(°?[^\W\d]+)(?:[ /][^\W\d]+)?")
_AFTERWORD = re.compile(r"\W*(?:Let me know|I hope|Feel free|Would you like|If you|Check:|Note:)")
_DATED = re.compile(r"(?:\b[Ii]n|\d,|\b[A-Z][a-z]+) +(\d{4})\b(?! \w{3,}s\b)")
_MEASURED = re.compile(r"([\d.]+) *(?!or\b)([a-z]+)")
_CONVERSIONS = (3, 7, 12, 16, 24, 60, 100, 1000, 3600)
_RATIO = re.compile(r"(-?)(?:([\d.]+)/([\d.]+)|\\[dt]?frac\{([\d.]+)\}\{([\d.]+)\})")
_DECIMAL = re.compile(r"-?[\d.]+(?:[eE][-+]?\d{1,3})?")
_SPELLINGS = {"**": "^", "−": "-", "–": "-", "×": "*", "·": "*", " x ": "*", "÷": "/", "²": "^2"}
_SPELLINGS |= {"³": "^3", "π": r"\pi ", "√": r"\sqrt ", "\\%": "%"}


@dataclass(frozen=True)
class Quantities:
    """`unit` is the gold's, if it has one. An answer may leave it out, but not give another."""

    unit: str = ""
    question: str = ""
    is_year: bool = False  # The gold could be one, so a date in the reply is no circumstance.

    def read(self, statement: str) -> list[Found]:
        text = _without_decoration(statement)
        found = self._expressions(text)
        if not found:
            return _in_words(text)
        found = [each for each in found if not _restates(text, found[0], each)]
        offered = [each for each in found if _is_alternative(text, each.start)]
        if self.is_year and (years := {match.start(1) for match in _DATED.finditer(text)}):
            return [each for each in found if each.start in years] + offered
        # The claim ends where a reason for it, or an aside, begins.
        reason = REASON.search(text, found[0].start)
        end = reason.start() if reason else len(text)
        claimed = [e for e in found if e.start < end and not _is_aside(text, found[0], e)]
        if bold := in_bold(statement, claimed):
            claimed = bold
        if re.match(r"\W*[\d.,/]+ +is the\b", text):  # "4 is the root of 16"
            claimed = claimed[:1]
        results = [m.end() for m in _RESULT.finditer(text, 0, claimed[-1].start)]
        claimed = [each for each in claimed if each.start >= max(results, default=0)]
        claimed = [each for each in claimed if not _is_circumstance(text, each)] or claimed
        if when := _WHEN.search(text, claimed[0].start):
            claimed = [each for each in claimed if each.start < when.start()]
        return claimed + offered

    def conclude(self, reply: str) -> list[Found]:
        """The last sentence that claims a number, unless the first gives the answer outright."""
        pieces = [piece for piece in sentences(reply) if not _AFTERWORD.match(piece[1])]
        is_worked = _WORKING.search(reply) or re.search(r"\d", self.question)
        for start, first in pieces[:1]:
            is_bare = read_quantity(first) and not re.search("[=:]", first)
            restates = echo(self.question, first) > 0.5 and (self.is_year or not is_worked)
            if (is_bare or restates) and (found := self.read(first)):
                return shifted(found, start)
        fallback: list[Found] = []
        for start, sentence in reversed(pieces):
            found = self.read(sentence)
            if any(not _is_circumstance(plain(sentence), each) for each in found):
                return shifted(found, start)
            fallback = fallback or shifted(found, start)
        return fallback

    def same(self, gold: str, answer: str) -> bool | None:
        if gold == answer or "]" in (gold[-1:], answer[-1:]):  # One may be in another unit.
            return gold == answer
        values = [_exact(each.removesuffix("%")) for each in (gold, answer)]
        if values[0] is None or values[1] is None:
            return equivalent(*(each.replace("%", r"\%") for each in (gold, answer)))
        # 25% is the answer 25 to "what percentage", and the answer 0.25 to "what share".
        scale = Fraction(100) ** (gold.endswith("%") - answer.endswith("%"))
        return values[0] in (values[1], values[1] * scale)

    def _expressions(self, text: str) -> list[Found]:
        found = []
        for match in _EXPRESSION.finditer(text):
            result = re.split(r"(?<![<>])=|≈|\\approx", match[0])[-1].lstrip()
            if not re.search(r"[\d¼-¾⅐-⅞π∞]|\\(?:pi|infty)", result):
                continue
            if not is_denied(text, *match.span()):
                value = _spelling(result) + self._other_unit(text[match.end() :])
                found.append(Found(match.end() - len(result), value))
        return found

    def _other_unit(self, following: str) -> str:
        word = re.match(r" *(°?[^\W\d]+)", following) if self.unit else None
        return f" [{word[1]}]" if word and _unit(word[1]) != _unit(self.unit) else ""


def read_quantity(text: str) -> tuple[str, str] | None:
    """The value and the unit, if `text` is one number with at most two words after it."""
    text = _without_decoration(text).strip().rstrip(". ")
    match = _EXPRESSION.match(text)
    unit = match and _UNIT.fullmatch(text, match.end())
    if not match or not unit:
        return None
    value = _spelling(match[0])
    return None if _exact(value.removesuffix("%")) is None else (value, unit[1] or "")


def _without_decoration(text: str) -> str:
    text = _DASH.sub(blank, text)
    text = re.sub(r"negative (?=\d)", "-".rjust(9), text)
    text = re.sub(r"(?<=\d) and a half", " 1/2".ljust(11), text)
    return _UNIT_POWER.sub(blank, _NO_VALUE.sub(blank, plain(text)))


def _spelling(expression: str) -> str:
    """A plain number in its canonical spelling; anything else as LaTeX."""
    text = re.sub(r" *per ?cent", "%", without_separators(expression))
    for written, standard in _SPELLINGS.items():
        text = text.replace(written, standard)
    text = re.sub("[¼-¾⅐-⅞]", lambda m: " " + unicodedata.normalize("NFKC", m[0]), text)
    text = re.sub(r"(?<![a-z ]) +(?=\D)|(?<=[-+*/^(]) +", "", text.replace("⁄", "/")).strip()
    text = re.sub(r"\\([dt]?frac) *(\d) *(\d)", r"\\\1{\2}{\3}", text)
    if mixed := re.fullmatch(r"(-?)(\d+)(?:[ and]+(\d+)/(\d+)|\\[dt]?frac{(\d+)}{(\d+)})", text):
        above, below = (int(part) for part in mixed.groups()[2:] if part)
        return f"{mixed[1]}{int(mixed[2]) * below + above}/{below}"
    number, *scales = re.split(rf" *({'|'.join(_SCALES)})", text.removesuffix("%"))
    if re.fullmatch(r"-?\d*\.?\d+(?:[eE][-+]?\d{1,3})?", number):
        digits, _, power = number.lower().partition("e")
        exponent = int(power or 0) + sum(_SCALES.get(scale, 0) for scale in scales)
        written_out = format(Decimal(f"{digits}e{exponent}"), "f")
        return f"{plain_number(written_out)}{'%' * text.endswith('%')}"
    return re.sub(r"\^(-?\d+)", r"^{\1}", text)


def _exact(value: str) -> Fraction | None:
    """The value of a decimal or a simple fraction, for which math-verify is not needed."""
    try:
        if ratio := _RATIO.fullmatch(value):
            above, below = (Fraction(part) for part in ratio.groups()[1:] if part)
            return above / below * (-1 if ratio[1] else 1)
        return Fraction(value) if _DECIMAL.fullmatch(value) else None
    except (ValueError, ZeroDivisionError):
        return None


def _in_words(text: str) -> list[Found]:
    match = _IN_WORDS.search(text)
    if not match or ALTERNATIVE.search(text):
        return []
    value = sum(_SPELLED[word] for word in re.split("[- ]", match[1].casefold().replace("ı", "i")))
    return [Found(match.start(1), str(value))]


def _unit(word: str) -> str:
    word = word.casefold().lstrip("°")
    word = word if word in _UNITS else word.removesuffix("s")
    return _UNITS.get(word, word).replace("tre", "ter")


def _is_alternative(text: str, start: int) -> bool:
    before = re.sub(r"(?:\b[a-z] *= *)$", "", text[max(start - 40, 0) : start]).rstrip()
    return any(match.end() == len(before) for match in ALTERNATIVE.finditer(before))


def _restates(text: str, first: Found, found: Found) -> bool:
    """Whether `found` is `first` in another unit, as in "36 minutes, or 0.6 hours"."""
    a, b = (_MEASURED.match(text, each.start) for each in (first, found))
    if not (a and b and a[2] != b[2] and (x := _exact(a[1])) and (y := _exact(b[1]))):
        return False
    return max(x / y, y / x) in _CONVERSIONS and _is_alternative(text, found.start)


def _is_aside(text: str, first: Found, found: Found) -> bool:
    """Whether `found` stands in brackets that open after the first number."""
    between = text[first.start + 1 : found.start + 1] if found != first else ""
    return between.count("(") > between.count(")")


def _is_circumstance(text: str, found: Found) -> bool:
    return _CIRCUMSTANCE.search(text, max(found.start - 16, 0), found.start) is not None
