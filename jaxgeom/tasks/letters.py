"""Answers that are one of a few labels. They are read without a look at the gold."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise

from jaxgeom.tasks.statements import (
    ALTERNATIVE,
    REASON,
    Found,
    in_bold,
    is_denied,
    plain,
    sentences,
    shifted,
)

_OPTION = re.compile(r"^[ *-]*\(?([A-Z])[.):][* ]+(\S.*)", re.M)
_LETTER = re.compile(
    r"(?<![\w'’°/-])(?<!\w\.)(?:[A-Z](?![\w'’-]|\.\w)|(?<=[(\[<])[a-z](?=[)\]>]))"
    r"|(?<=\w/)[A-Z]\b|^[ ]*+(?:option +)?[a-z](?=[.):,](?!\w)| *$| or [a-z]\b)"
    r"|(?:(?<=\bor )|(?<=\band )|(?<=option ))[a-z](?=[.)]| *$)"
)
_WORD = re.compile(r"[AI] +(?!(?:is|seems|because|since|as|and|or|fits|best)\b)[a-z]|I +[A-Z]")
# A letter elsewhere is part of a name, as in "plan B" or "vitamin C".
_INTRODUCED = re.compile(
    r"(?:^|[^\w ]|\b(?-i:[A-Z])|\b(?:is|be|it['’]s|option|choice|letter|answer|area|category"
    r"|holding|choose|pick|say|with|so|thus|hence|but|and|or|either|both|maybe|perhaps|possibly"
    r"|probably|likely|clearly|definitely|think|to|under|leaves|leaving)s?) *$",
    re.I,
)
_JOINED = re.compile(
    r"(?:[\W_]|\b(?:and|or|also|maybe|perhaps|possibly|option|as well as|no|wait)\b)*", re.I
)
_APPROVED = re.compile(r"[^.\n]{0,80}?\bis (?:the )?(?:correct|right|best|answer)\b", re.I)
_POLAR = re.compile(
    r"(?:^\W*|\b(?:is|be|it['’]s|say|so|or|and) +|[,:/\n] *)"
    r"(yes|no(?! +(?!because|since|it\b|or\b|and\b)\w)|true|false)\b(?!-)",
    re.I,
)
POLAR = {"yes": "yes", "true": "yes", "no": "no", "false": "no"}


def options_in(message: str) -> dict[str, str]:
    """The last list of lettered lines in a prompt."""
    options: dict[str, str] = {}
    for letter, text in _OPTION.findall(message):
        if letter == "A":
            options = {}
        if ord(letter) == ord("A") + len(options):
            options[letter] = text.strip()
    return options if len(options) > 1 else {}


@dataclass(frozen=True)
class Letters:
    """`options` gives each letter's text, which is empty where it is not known."""

    options: Mapping[str, str]

    def read(self, statement: str) -> list[Found]:
        text = plain(statement)
        mentions = self._mentions(text)
        if not mentions:
            return []
        found = [mentions[0][0]]
        # Labels that follow the first with nothing said between are put forward with it.
        for (_, end), (mention, _) in pairwise(mentions):
            listed = "\n" in text[end : mention.start]
            if not (listed or _JOINED.fullmatch(text, end, mention.start)):
                break
            explains = re.search(r"[.;]\s|\(", text[end : mention.start]) and re.match(
                r"\S+ +(?:and +\S+ +)?(?:is|are|would|does)\b", text[mention.start :]
            )
            if explains:
                break
            found.append(mention)
        for alternative in ALTERNATIVE.finditer(text, found[0].start):
            if not REASON.search(text, found[0].start + 3, alternative.start() - 2):
                found += [m for m, _ in mentions if 0 <= m.start - alternative.end() <= 9]
        return found

    def conclude(self, reply: str) -> list[Found]:
        """The labels that it calls right, else the one that opens it, else all that it names."""
        listed = [letter for letter, _ in _OPTION.findall(reply)][:2] == ["A", "B"]
        approved, opening, named = [], [], []
        for index, (start, sentence) in enumerate(sentences(reply)):
            named += shifted([m for m, _ in self._mentions(plain(sentence))], start)
            if not (found := self.read(sentence)):
                continue
            before, rest = sentence[: found[0].start], sentence[found[0].start :]
            if _APPROVED.match(sentence, found[0].start):
                approved += shifted(found, start)
            if not (index or listed or re.search(r"\w", before) or re.match(r"\w +[a-z]", rest)):
                opening = shifted(found, start)
        return approved or opening or in_bold(reply, named) or named

    def same(self, gold: str, answer: str) -> bool:
        return gold == answer

    def _mentions(self, text: str) -> list[tuple[Found, int]]:
        """Each label that `text` names and does not deny, and where the naming ends."""
        spelled = self._spelled(text)
        mentions = [each for each in spelled if each[1] - each[0].start > 1]
        for match in _LETTER.finditer(text):
            start, letter = match.end() - 1, match[0][-1].upper()
            if (
                letter in self.options
                and not any(found.start <= start < end for found, end in mentions)
                and not _WORD.match(text, start)
                and (
                    _INTRODUCED.search(text[max(start - 24, 0) : start])
                    or any(end == start - 1 for _, end in spelled)
                )
            ):
                mentions.append((Found(start, letter), start + 1))
        mentions.sort()
        kept: list[tuple[Found, int]] = []
        for index, (found, end) in enumerate(mentions):
            before, before_end = mentions[index - 1]
            if index and end - found.start > 1 and _JOINED.fullmatch(text, before_end, found.start):
                # After a letter, a choice's words count only if they are all that is said.
                partial = re.match(r" *\w", text[end:]) and found.value != before.value
                if partial or not kept or kept[-1][0] != before:
                    continue
                if self.options[found.value] == self.options[before.value]:
                    found = Found(found.start, before.value)
            if is_denied(text, found.start, end):
                if kept and kept[-1][0].value == found.value and found.start - before_end < 4:
                    kept.pop()
            else:
                kept.append((found, end))
        return kept

    def _spelled(self, text: str) -> list[tuple[Found, int]]:
        found: list[tuple[Found, int]] = []
        for letter, option in sorted(self.options.items(), key=lambda item: -len(item[1])):
            words = plain(option).rstrip(". ").split()
            if not words or words[0].casefold() not in text.casefold():
                continue
            pattern = r"(?<![\w.-])" + r"\s+".join(map(re.escape, words)) + r"(?!\w|[.,]\d)"
            for match in re.finditer(pattern, text, re.I):
                if not any(f.start < match.end() and match.start() < end for f, end in found):
                    found.append((Found(match.start(), letter), match.end()))
        return found


class YesOrNo:
    """True counts as yes, and false as no."""

    def read(self, statement: str) -> list[Found]:
        text = plain(statement)
        matches = list(_POLAR.finditer(text))
        reason = REASON.search(text, matches[0].end()) if matches else None
        end = reason.start() if reason else len(text)
        return [Found(m.start(1), m[1].casefold()) for m in matches if m.start() < end]

    def conclude(self, reply: str) -> list[Found]:
        """The word that opens the reply, else all that it says."""
        read = [shifted(self.read(sentence), start) for start, sentence in sentences(reply)]
        return read[0] if read and read[0] else [each for found in read for each in found]

    def same(self, gold: str, answer: str) -> bool:
        return POLAR[gold] == POLAR[answer]
