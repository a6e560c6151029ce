"""Answers that are formulas: where one starts and ends. math-verify compares them."""

import re
from dataclasses import dataclass

from jaxgeom.tasks.equivalence import equivalent
from jaxgeom.tasks.statements import ALTERNATIVE, REASON, Found, is_denied, sentences, shifted

_MATH = re.compile(r"\$\$(.+?)\$\$|(?<!\\)\$(.+?)(?<!\\)\$|\\\((.+?)\\\)|\\\[(.+?)\\\]", re.S)
_LEAD_IN = re.compile(r".*\b(?:is|are|equals|be|to)\b:?|[\s*$]*", re.S)
_PROSE = re.compile(r"(?<![\\\w{])(?!sqrt|sin|cos|tan|log|exp|and)[A-Za-z]{3,}(?![^{]*\})")
_SPELLINGS = {"**": "^", "π": r"\pi ", "∞": r"\infty ", "−": "-", "²": "^2", "³": "^3", "°": ""}
_SPELLINGS |= {" and ": ", ", "∪": r"\cup "}


@dataclass(frozen=True)
class Formulas:
    """`listed` says that the gold has several parts, such as two roots, which "or" may join."""

    listed: bool = False

    def read(self, statement: str) -> list[Found]:
        spans = list(_MATH.finditer(statement))
        outside = _MATH.sub(lambda match: "#" * len(match[0]), statement)
        first = spans[0].start() if spans else 0
        reason = REASON.search(outside, first)
        end = reason.start() if reason else len(statement)
        last = max((span.start() for span in spans if span.start() < end), default=end)
        lead_in = _LEAD_IN.match(outside, 0, last)
        start = lead_in.end() if lead_in else 0
        if spans:
            kept = [
                s for s in spans if start <= s.start() < end and not is_denied(outside, *s.span())
            ]
            found = [Found(s.start(s.lastindex or 0), s[s.lastindex or 0].strip()) for s in kept]
        else:
            start += len(statement[start:]) - len(statement[start:].lstrip(" *"))
            bare = statement[start:end].strip("*. \n")
            parts = [part.strip() for part in re.split(r"\\text\{ *or *\}|\bor\b", bare)]
            if len(parts) > 1 and not self.listed:
                return [Found(start, part) for part in parts]
            bare = ", ".join(parts)
            prose = _PROSE.search(bare, 1 + len(re.split(r"\s", bare)[0]))
            bare = bare[: prose.start()].strip("*( ") if prose else bare
            is_prose = prose and _PROSE.fullmatch(bare)
            found = [Found(start, bare)] if bare and not is_prose else []
        if len(found) < 2 or (ALTERNATIVE.search(outside, start, end) and not self.listed):
            return found
        # "$1$ and $2$" is one answer of two parts.
        return [Found(found[0].start, ", ".join(value for _, value in found))]

    def conclude(self, reply: str) -> list[Found]:
        """The last sentence that holds mathematics."""
        one_line = _MATH.sub(lambda match: match[0].replace("\n", " "), reply[-8000:])
        for start, sentence in reversed(sentences(one_line)):
            if re.search(r"[\d\\$^=+]", sentence):
                return shifted(self.read(sentence), start + len(reply) - len(one_line))
        return []

    def same(self, gold: str, answer: str) -> bool | None:
        gold, answer = _latex(gold), _latex(answer)
        return _bare(gold) == _bare(answer) or equivalent(gold, answer)


def _latex(formula: str) -> str:
    for written, standard in _SPELLINGS.items():
        formula = formula.replace(written, standard)
    return re.sub(r"(?:(?<!\\)sqrt|√)(?:\(([^()]*)\)|(\w+))", r"\\sqrt{\1\2}", formula)


def _bare(formula: str) -> str:
    return re.sub(r"\\text\w*\{([^{}]*)\}|\\left|\\right|\s", r"\1", formula).replace(" ", "")
