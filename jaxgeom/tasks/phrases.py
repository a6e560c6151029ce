"""Answers in free text, which can only be told by whether they say the gold."""

import re
import unicodedata
from dataclasses import dataclass
from itertools import pairwise

from jaxgeom.tasks.statements import (
    ALTERNATIVE,
    REASON,
    Found,
    echo,
    is_denied,
    plain,
    sentences,
    shifted,
)

_PREAMBLE = re.compile(
    r"\W*(?:sure|ok(?:ay)?|hmm|let|well\W*$|of course|certainly|\w+ question)\b|.*\?\W*$", re.I
)
_CONCLUSION = re.compile(
    r"\W*(?:so(?!,? if)|therefore|thus|hence|in (conclusion|short)|actually)\b", re.I
)
_ACCENT = "[\u0300-\u036f]"
_COMPARED = re.compile(r"\b(?:than|near|like|but not|followed by|(?:north|south|east|west) of) +$")
_NEXT_CLAUSE = re.compile(r"\b(?=(?:and|but|yet) (?:\S+ ){1,3}(?:is|are|was|has)\b)")
_NAMES_ONE = re.compile(
    r"^\W*(?!(?i:(?:(?:and|but|yet) )?(?:the|it|this|that|he|she|they))\b)(?:\w+ ){1,4}"
    r"(?:is|are|was) (?:the|its)\b|(?:\b(?:is|are|was|be|by)|['’]s) +[A-Z]|^\W*\w+(?: \w+)?[.!]?$"
)
_LISTED = re.compile(r"[A-Z]\w*(?:,? +and +|/)$|^ *(?!(?:Yes|Well|So|Sure|\w+ly),)[A-Z]\w*, +$")
_LISTED_AFTER = re.compile(r",? +and +[A-Z]|, [A-Z]\w*,|/[A-Z]")
_DESCRIBED = re.compile(r"\W*(?:and )?(?i:the|its) ")
_RULES_OUT = re.compile(r"(?:\bis not|isn['’]t)\b[^,;]*$")
_NAME = re.compile(r"\b(?!The\b|It\b)[A-Z]\w+|\b(?:is|are|was) (?!an? )\w+")
_LIST = re.compile(r"\s*(?:(?:\d+[.)]|[-*•]) +\S+(?: \S+)?(?:\n+|$)){2}")


@dataclass(frozen=True)
class Phrases:
    """An answer that says the gold is recorded as the gold, and any other as it is written."""

    gold: str | None
    question: str = ""

    def read(self, statement: str) -> list[Found]:
        text = plain(statement)
        start = len(text) - len(text.lstrip())
        said = Found(start, " ".join(text.split()).rstrip(". ") or text.strip())
        if not said.value or re.fullmatch(r"<[\w ]*>\W*", statement):
            return []
        if self.gold is None:
            return [said]
        folded, gold = _fold(text), _comparable(plain(self.gold)).split()
        gold = gold[1:] if len(gold) > 1 and gold[0] == "the" else gold
        words = r"\s+".join("".join(f"{re.escape(c)}{_ACCENT}*" for c in word) for word in gold)
        # Only scripts that are written with spaces have edges to their words.
        pattern = rf"(?<![a-z\dа-яα-ω-])(?<!\d[.,:]){words}(?![a-z\dа-яα-ω+#]|[-.,:]\d|-\w)"
        clause = self._answering_clause(text)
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
            listed = _LISTED_AFTER.match(text, match.end()) or _LISTED.search(text, 0, len(before))
            found = [Found(match.start(), self.gold)]
            return [*found, said] if listed or ALTERNATIVE.search(claim) else found
        return [said]

    def conclude(self, reply: str) -> list[Found]:
        """The last sentence that draws a conclusion, else the first that could be an answer."""
        if self.gold and _fold(plain(reply)).strip(". \n") == _fold(plain(self.gold)).strip():
            return [Found(len(reply) - len(reply.lstrip()), self.gold)]
        pieces = sentences(reply)
        claims = [p for p in pieces if not _PREAMBLE.match(p[1]) and not p[1].endswith(":")]
        claims = [p for p in pieces if _CONCLUSION.match(p[1])][-1:] or claims or pieces[-1:]
        read = [shifted(self.read(sentence), start) for start, sentence in claims]
        if _LIST.match(reply):
            return [each for found in read for each in found]
        said = [found for found in read if found and found[0].value == self.gold]
        has_named = (self.gold or "").islower()  # Then any word before it may be a rival.
        for (_, sentence), found in zip(claims, read, strict=True):
            text = plain(sentence).strip()
            restates = _DESCRIBED.match(text) and echo(self.question, text) == 1
            if restates and found in said:
                return found
            if _RULES_OUT.search(text):
                continue
            if _NAMES_ONE.search(text):
                is_first = read[0] not in said and (not has_named or text.startswith("Its "))
                return found if restates or is_first else read[0]
            has_named |= any(name not in self.question for name in _NAME.findall(text))
        return read[0] if read else []

    def _answering_clause(self, text: str) -> range:
        """Of "Lyon is the capital, and Paris is a town", the first clause that names one thing.

        One that opens with "but" goes first, and then one that takes up more of the question. If
        none names one thing, or each says what its own is ("the capital is"), all of them count.
        """
        edges = [0, *(match.start() for match in _NEXT_CLAUSE.finditer(text)), len(text)]
        ranks = {
            range(a, b): (text.startswith("but", a), echo(self.question, text[a:b]))
            for a, b in pairwise(edges)
            if _NAMES_ONE.search(text[a:b])
        }
        best = [clause for clause in ranks if ranks[clause] == max(ranks.values())]
        if len(best) != 1 and all(_DESCRIBED.match(text, clause.start) for clause in best):
            return range(len(text))
        return best[0]

    def same(self, gold: str, answer: str) -> bool:
        return _comparable(gold) == _comparable(answer)


def _comparable(text: str) -> str:
    return re.sub(_ACCENT, "", _fold(unicodedata.normalize("NFKC", text)))


def _fold(text: str) -> str:
    """Without case or accents, and character for character, so that offsets hold."""
    bare = (re.sub(_ACCENT, "", unicodedata.normalize("NFKD", c)).lower() for c in text)
    folded = (new if len(new) == 1 else old for old, new in zip(text, bare, strict=True))
    return "".join(folded).replace("’", "'")
