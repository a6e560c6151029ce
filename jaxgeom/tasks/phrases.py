"""Answers in free text, which can only be told by whether they say the gold."""

import re
import unicodedata
from dataclasses import dataclass
from itertools import pairwise

from jaxgeom.tasks.statements import (
    ALTERNATIVE,
    REASON,
    Found,
    is_denied,
    plain,
    sentences,
    shifted,
)

_PREAMBLE = re.compile(
    r"\W*(?:sure|ok(?:ay)?|hmm|let|well\W*$|of course|certainly|\w+ question)\b|.*\?\W*$", re.I
)
_CONCLUSION = re.compile(r"\W*(?:so|therefore|thus|hence|in (?:conclusion|short)|actually)\b", re.I)
_ACCENT = "[\u0300-\u036f]"
_COMPARED = re.compile(r"\b(?:than|near|like|but not|(?:north|south|east|west) of) +$")
_NEXT_CLAUSE = re.compile(r"\b(?=(?:and|but|yet) (?:\S+ ){1,3}(?:is|are|was|has)\b)")
_NAMES_ONE = re.compile(
    r"^\W*(?!(?i:(?:(?:and|but|yet) )?(?:the|it|this|that|he|she|they))\b)(?:\w+ ){1,4}"
    r"(?:is|are|was) (?:the|its)\b|(?:\b(?:is|are|was)|['’]s) +[A-Z]"
)


@dataclass(frozen=True)
class Phrases:
    """An answer that says the gold is recorded as the gold, and any other as it is written."""

    gold: str | None

    def read(self, statement: str) -> list[Found]:
        text = plain(statement)
        start = len(text) - len(text.lstrip())
        said = Found(start, " ".join(text.split()))
        if not said.value or re.fullmatch(r"<[\w ]*>\W*", statement):
            return []
        if self.gold is None:
            return [said]
        said = Found(start, said.value.rstrip(". ") or said.value)
        folded, gold = _fold(text), _comparable(plain(self.gold)).split()
        gold = gold[1:] if len(gold) > 1 and gold[0] == "the" else gold
        words = r"\s+".join("".join(f"{re.escape(c)}{_ACCENT}*" for c in word) for word in gold)
        # Only scripts that are written with spaces have edges to their words.
        pattern = rf"(?<![a-z\dа-яα-ω-])(?<!\d[.,:]){words}(?![a-z\dа-яα-ω+#]|[-.,:]\d|-\w)"
        clause = _answering_clause(text)
        for match in re.finditer(pattern, folded):
            if match.end() <= clause.start or match.start() >= clause.stop:
                continue
            before, after = folded[: match.start()], folded[match.end() :]
            if is_denied(folded, *match.span()) or _COMPARED.search(before):
                continue
            reasons = [m for m in REASON.finditer(before) if before[: m.start()].strip()]
            reasons = [m for m in reasons if m[0] != "which" or before[: m.start()].endswith(", ")]
            if any(not re.search(r"\b(?:\w|dr|mr|st)\.$", before[: m.start()]) for m in reasons):
                break
            claim = before + REASON.split(after)[0]
            listed = re.match(r",? +and +[A-Z]|, [A-Z]\w*,", text[match.end() :]) or re.search(
                r"[A-Z]\w*,? +and +$|^ *(?!(?:Yes|Well|So|Sure|\w+ly),)[A-Z]\w*, +$",
                text[: match.start()],
            )
            found = [Found(match.start(), self.gold)]
            return [*found, said] if listed or ALTERNATIVE.search(claim) else found
        return [said]

    def conclude(self, reply: str) -> list[Found]:
        """The last sentence that draws a conclusion, else the first that says something."""
        if self.gold and _fold(plain(reply)).strip(". \n") == _fold(plain(self.gold)).strip():
            return [Found(len(reply) - len(reply.lstrip()), self.gold)]
        pieces = sentences(reply)
        conclusions = [piece for piece in pieces if _CONCLUSION.match(piece[1])]
        plain_ones = [p for p in pieces if not _PREAMBLE.match(p[1]) and not p[1].endswith(":")]
        for start, sentence in conclusions[-1:] or plain_ones[:1] or pieces[-1:]:
            return shifted(self.read(sentence), start)
        return []

    def same(self, gold: str, answer: str) -> bool:
        return _comparable(gold) == _comparable(answer)


def _answering_clause(text: str) -> range:
    """Of "Lyon is the capital, and Paris is a town", the first clause that names one thing.

    One that opens with "but" goes before the others. If none names one thing, all of them count.
    """
    edges = [0, *(match.start() for match in _NEXT_CLAUSE.finditer(text)), len(text)]
    naming = [range(a, b) for a, b in pairwise(edges) if _NAMES_ONE.search(text[a:b])]
    return max(naming, key=lambda c: text.startswith("but", c.start), default=range(len(text)))


def _comparable(text: str) -> str:
    return re.sub(_ACCENT, "", _fold(unicodedata.normalize("NFKC", text)))


def _fold(text: str) -> str:
    """Without case or accents, and character for character, so that offsets hold."""
    if text.isascii():
        return text.lower()
    bare = (re.sub(_ACCENT, "", unicodedata.normalize("NFKD", c)).lower() for c in text)
    folded = (new if len(new) == 1 else old for old, new in zip(text, bare, strict=True))
    return "".join(folded).replace("’", "'")
