"""Where a reply states its answer, whatever kind of answer that is."""

import re
from collections.abc import Iterator
from typing import NamedTuple

LONGEST = 2000  # characters of a statement that are read


def _braces(depth: int) -> str:
    nested = f"|{_braces(depth - 1)}" if depth else ""
    return rf"\{{(?:\\.|[^{{}}\\]{nested})*+\}}"


BRACED = _braces(6)

_LINK = r"(?:is|are|was|(?:would|should|must|will|seems to|appears to|has to) be)\b"
_ANSWER = (
    rf"answer(?:(?: (?:to|for|here)\b[^\n.:]{{0,60}}?)?[*_]* {_LINK}:?|[*_\"]* ?[:=]|[*_]*(?=\n))"
)
# From the firmest mark to the loosest; the task's own delimiter goes before them all.
_MARKS = (
    rf"(?P<box>\\(?:boxed|fbox) ?(?={BRACED}))|\bfinal {_ANSWER}|<answer>|^####(?= *\S*\d\S* *$)",
    r"(?<!this )(?<!that )(?<!your )"  # as in "I hope this answer is useful"
    rf"(?:\b(?!answer[*_]*\n)|(?:^|(?<=[#*] )|(?<=\*\*))){_ANSWER}"
    rf"|\b(?:correct|right|best|my) (?:option|choice|letter|one|holding)[*_]* ?(?:{_LINK}:?|:)"
    r"|\bI(?:['’](?:d|ll)| would| will)? (?:choose|pick|select|go with)\b",
)
_OPENING = re.compile(r"(?:\s|[*_`#:]|>(?= ))*+")
_LONE = r"[ *-]*(?:or |and )?\(?(?:[A-Za-z]|\d[\d.,/]*+|(?i:yes|no|true|false))[.),* ]*(?=\n|\Z)"
LONE_ANSWERS = re.compile(rf"\s*+{_LONE}(?:\n+{_LONE})+")  # one to a line, they are a list
_BODY = re.compile(
    r"(?:[^\n]*(?::|\bis)[*_ ]*\n\s*)?"  # a line that only leads to the next
    r"(?:\\\[.*?(?:\\\]|\Z)|\$\$.*?(?:\$\$|\Z)|\(?A[.)] [^\n]*(?:\n\(?[B-Z][.)] [^\n]*)+)?[^\n]*"
    rf"(?:\n+{_LONE})*",
    re.S,
)
_BOXES = re.compile(rf"{BRACED}(?:(?:[ ,$]|\\[()]|\band\b)++\\boxed{BRACED})*")
_TEXT_COMMAND = re.compile(r"\\(?:text[a-z]{0,2}|math(?:rm|bf|it|sf)|mbox|boxed)\{([^{}]*)\}")
_MARKUP = re.compile(
    r"(?!(?<=\d )\*\* \d)(?:(?<![\d)])\*{2,}|\*{2,}(?![\d(]))"  # bold, but not the power 2**4
    r"|(?<![\w)] )(?<![\w)*])\*(?!\*)|\*(?![\w(\s\\$*])|(?<!\w)_++|_++(?!\w)"
    r"|\\?[$€£¥₹]|[`\"“”]|\\[()\[\]]|\\(?:left|right|displaystyle|q?quad)\b|</?[a-z]{2,}>|^#+"
    r"|(?<!\w)['‘](?=\w['’])|(?<=['‘]\w)['’](?!\w)",
    re.M,
)
_BOLD = re.compile(r"\*\*(?![\s*])([^*\n]+)\*\*")
_SENTENCE_END = re.compile(r"(?<=[.!?。])(?<![A-Z]\.)(?<!\b[DMS][rt]\.)[*_\"”]*\s+|\n\s*")
_LIST_NUMBER = re.compile(r"^[ #*]*(?:Step )?\d{1,2}[.):](?=[ *])", re.M)

# What follows one of these explains the answer, and is no part of it.
REASON = re.compile(
    r"\b(?:because|since|which|(?:al)?though|while|whereas|given that)\b|, +(?:as|so|where|for)\b"
    r"|;(?!\s*\d+\W*$)|\s[—–]\s(?!\s*\d)|—|(?<=[.!?])\s",
    re.I,
)
ALTERNATIVE = re.compile(r"\bor\b(?: +(?:maybe|perhaps|possibly|else|even|is it)\b)?", re.I)
_EMPTY_WORDS = {"the", "and", "wha", "whi", "who", "whe", "how", "man", "doe", "did", "are", "was"}
_DENIED_BEFORE = re.compile(
    r"(?:\b(?:not|cannot|never|neither|nor|unlike|instead of|[a-z]+er than|rules? out"
    r"|(?:more|less) than|eliminate|whether)|n['’]t)(?: +(?:be|think|believe|know|sure|if|that"
    r"|it(?:['’]s)?|is|in|the|an?|option|choice|[a-z]+ of|equal to|(?!only)\w+ly))*[ (\[]*$",
    re.I,
)
_DENIED_AFTER = re.compile(
    r"[)\] ]*(?:(?:is|are|was|would be|can) ?(?:not\b|n?['’]t\b|wrong|incorrect|false))", re.I
)


class Found(NamedTuple):
    """An answer as it is recorded, and the offset of its first character."""

    start: int
    value: str


class Statement(NamedTuple):
    """The text that a mark introduces. Rank 0 is the delimiter's, and looser marks have more."""

    rank: int
    start: int
    text: str


def statements(reply: str, delimiter: str | None) -> Iterator[Statement]:
    """What follows each mark of an answer, in order."""
    own = _delimiter_pattern(delimiter) if delimiter else "(?!)"
    pattern = f"(?P<own>{own})|(?i:(?P<firm>{_MARKS[0]})|{_MARKS[1]})"
    marks = list(re.finditer(pattern, reply, re.M))
    inherited, read_to = 2, 0
    for index, mark in enumerate(marks):
        rank = min(inherited, 0 if mark["own"] else 1 if mark["firm"] else 2)
        inherited = 2
        if mark.start() < read_to:
            continue
        if mark["box"]:
            # Boxes side by side are one list.
            read_to = end_of(_BOXES, reply, mark.end(), len(reply))
            boxes = re.findall(BRACED, reply[mark.end() : read_to])
            yield Statement(rank, mark.end() + 1, ", ".join(box[1:-1] for box in boxes)[:LONGEST])
            continue
        following = marks[index + 1] if index + 1 < len(marks) else None
        limit = following.start() if following else len(reply)
        start = end_of(_OPENING, reply, mark.end(), limit)
        end = end_of(_BODY, reply, start, min(limit, start + LONGEST))
        text = reply[start:end]
        leads_on = not re.search(r"[.!?][*_]*\s|\bor\b", text)
        if following and not following["own"] and end == limit and leads_on:
            inherited = rank  # "Final: so the answer is 7" is one statement.
        elif text:
            # Bold that opens the statement is kept, so that it still pairs up.
            start -= 2 * (reply[start - 2 : start] == "**" and text.count("**") % 2)
            yield Statement(rank, start, reply[start:end])


def _delimiter_pattern(delimiter: str) -> str:
    """Bold may close before the colon. Within a word, quoted or spoken of, it marks nothing."""
    word_start = r"(?<![A-Za-z])" if delimiter[0].isalpha() else ""
    spelled = re.escape(delimiter).replace(":", "[*_]*:")
    return rf"{word_start}(?<!with )(?<!word )(?:(?<![\"'`“‘]){spelled}|{spelled}(?! ?[\"'`”’]))"


def end_of(pattern: re.Pattern[str], text: str, start: int, limit: int) -> int:
    match = pattern.match(text, start, limit)
    return match.end() if match else start


def blank(match: re.Match[str]) -> str:
    return " " * len(match[0])


def plain(text: str) -> str:
    """`text` with spaces in place of its Markdown and LaTeX decoration, so that offsets hold."""
    for _ in range(2):
        text = _TEXT_COMMAND.sub(lambda match: f"{match[1]} ".rjust(len(match[0])), text)
    return _MARKUP.sub(blank, text)


def is_denied(text: str, start: int, end: int) -> bool:
    """Whether the words around `text[start:end]` say that it is not the answer."""
    return bool(
        _DENIED_BEFORE.search(text, max(start - 48, 0), start) or _DENIED_AFTER.match(text, end)
    )


def echo(question: str, text: str) -> float:
    """The share of the question's words that `text` takes up, each known by its first letters."""
    asked, said = ({*re.findall(r"\b\w{3}", t.lower())} for t in (question[-LONGEST:], text))
    return len((asked - _EMPTY_WORDS) & said) / max(len(asked - _EMPTY_WORDS), 1)


def in_bold(text: str, found: list[Found]) -> list[Found]:
    spans = [range(*match.span()) for match in _BOLD.finditer(text)]
    return [each for each in found if any(each.start in span for span in spans)]


def sentences(reply: str) -> list[tuple[int, str]]:
    """Each sentence or line with its offset, without the numbers of a list."""
    if len(_LIST_NUMBER.findall(reply)) > 1:
        reply = _LIST_NUMBER.sub(blank, reply)
    starts = [0, *(match.end() for match in _SENTENCE_END.finditer(reply))]
    pieces = zip(starts, [*starts[1:], len(reply)], strict=True)
    return [(a, reply[a:b].rstrip()[:LONGEST]) for a, b in pieces if reply[a:b].strip()]


def shifted(found: list[Found], offset: int) -> list[Found]:
    return [Found(start + offset, value) for start, value in found]
