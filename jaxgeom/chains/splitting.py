"""Where the steps of a text end. Every command that speaks of steps uses this one rule."""

import re
from functools import cache
from itertools import pairwise
from typing import Literal, get_args

from jaxgeom.errors import require

Split = Literal["sentences", "lines", "paragraphs"]

_BREAK = r"[\n\r\u2028\u2029]"
_BLANK_LINES = rf"(?:\s*{_BREAK})?"
_SPACES = r"[^\S\n\r\u2028\u2029]++"
_NEXT_WORD = r"[\"'“‘(\[*`$€£¿¡\\]{0,4}(?P<word>\w{1,12})"
_LIST_MARKER = re.compile(r"[\s*#>_(-]*+(step )?(\d{1,3}(\.\d+)*|[a-z]|[ivx]{2,4})\.", re.I)
# These are tried on the few characters that end with a full stop.
_LOOK_BACK = 12
_NEVER_ENDS = re.compile(
    r"((?<![\w'’])(Mr|Mrs|Ms|Dr|Prof|St|Mt|vs?|cf|[eE]\.g|[iI]\.e|[aA]pprox)|: 1)\.$"
)
_BEFORE_A_NUMBER = re.compile(
    r"\b(nos?|pp?|vol|art|sec|ch|fig|eq|jan|feb|mar|apr|aug|sept?|oct|nov|dec)\.$", re.I
)
_SELDOM_ENDS = re.compile(
    r"((?<![\w'’°/])[A-Z]|\.[A-Za-z]|\.|\b(etc|al|Inc|Co|Corp|Ltd|Jr|Sr|Fig|Eq|Ct|Cir|Supp))\.$"
)
_OPENS_A_SENTENCE = re.compile(
    "The|This|That|These|There|Then|Therefore|Thus|Hence|So|Now|Next|But|However|Since|Because|If"
    "|In|It|We|He|She|They|You|Let|Wait|What|How"
)


def step_cuts(text: str, split: Split) -> list[int]:
    """The places in `text` where one step ends and another begins.

    A step ends with its line break, its sentence's last mark or the tag that closes the thinking.
    Blank lines join the step before them, or at the start the one after. More text can move or
    remove only the last cut.

    >>> step_cuts("One. Two.\\n\\nThree.\\n", "sentences")
    [4, 11]
    """
    require(split in get_args(Split), "split", split, "choose sentences, lines or paragraphs")
    cuts, start, last = [], len(text) - len(text.lstrip()), len(text.rstrip())
    for end in _ends(split).finditer(text, start):
        if end.end() < last and (end.lastgroup is None or _ends_a_sentence(text, start, end)):
            cuts.append(start := end.end())
    return cuts


def split_steps(text: str, split: Split = "sentences") -> list[str]:
    """The steps of a written-out chain. Those without a letter or digit (rules, fences) go.

    >>> split_steps("1. Dr. Lee has 2.5 kg. She eats half.\\nFinal: 1.25")
    ['1. Dr. Lee has 2.5 kg.', 'She eats half.', 'Final: 1.25']
    """
    steps = (text[a:b].strip() for a, b in pairwise([0, *step_cuts(text, split), len(text)]))
    return [step for step in steps if any(map(str.isalnum, step))]


@cache
def _ends(split: Split) -> re.Pattern[str]:
    from jaxgeom.tasks.thinking import CLOSES  # here, since a command's help reads this module

    patterns = {
        "paragraphs": rf"\n[^\S\n]*+\n{_BLANK_LINES}",
        "lines": rf"(?:{_BREAK}|{CLOSES}){_BLANK_LINES}",
        "sentences": rf"(?:{_BREAK}|{CLOSES}|[。！？।]++[”’」』）*]*+){_BLANK_LINES}"
        rf"|(?P<stop>[.!?])[\"'”’)\]*]*+(?={_SPACES}{_NEXT_WORD})",
    }
    return re.compile(patterns[split])


def _ends_a_sentence(text: str, start: int, end: re.Match[str]) -> bool:
    if end["stop"] != ".":
        return True
    after = end.end("stop")
    near = (text, max(after - _LOOK_BACK, 0), after)
    if _LIST_MARKER.fullmatch(text, start, after) or _NEVER_ENDS.search(*near):
        return False
    if end["word"][0].isdigit() and _BEFORE_A_NUMBER.search(*near):
        return False
    return not _SELDOM_ENDS.search(*near) or bool(_OPENS_A_SENTENCE.fullmatch(end["word"]))
