"""Answers that are code: the programs in a reply, found without running or parsing anything."""

import re
from textwrap import dedent

_BLOCK = re.compile(r"^([ \t]*+)[^\n`]*+```([\w+]*)[^\n`]*\n(.*?)(?:```|\Z)", re.S | re.M)
_DEFINITION = re.compile(r"^(?:async +)?def +(\w+)", re.M)
_OPENS_CODE = r"(?:async +)?def +\w+ *\(|class +\w+[:(]|import +\w|from +[\w.]+ +import |@\w"
_CODE_LINE = re.compile(
    rf"\s|$|{_OPENS_CODE}|[#)\]}}]|\"\"\"|'''|[\w.]+(?:\(| *(?:: *\S+ *)?=)|raise |assert "
    r"|(?:if|elif|else|for|while|try|except|finally|with)\b.*:"
)
_SAYS_NOTHING = re.compile(r"\"\"\".*?\"\"\"|'''.*?'''|#[^\n]*|\bpass\b|\.\.\.|\s", re.S)


def programs_in(reply: str, stub: str) -> list[str]:
    """Each different way in which the reply fills in the stub's last function.

    That is a whole function, with the helpers that other blocks define, or else its body.
    """
    name = (_DEFINITION.findall(stub) or [r"\w+"])[-1]
    header = re.compile(rf"^(?:async +)?def +{name} *\(.*?\)[^:()]*:|^{name} *=", re.S | re.M)
    blocks = [
        re.sub(rf"^{indent}", "", code, flags=re.M).rstrip()
        for indent, language, code in _BLOCK.findall(reply)
        if language.lower() in ("", "py", "python", "python3")
    ]
    # A reply may also go on from the prompt's own block, and only close it.
    for pieces in (blocks, [_unfenced(reply)]):
        whole, helpers = [], []
        for block in map(dedent, pieces):
            if defined := header.search(block):
                if _SAYS_NOTHING.sub("", block[defined.end() :]):
                    whole.append(block)
            elif _only_defines(block):
                helpers.append(block)
        programs = ["\n".join([*helpers, block]) for block in whole]
        programs = programs or [_as_body(b) for b in pieces if re.search(r"^ *return\b", b, re.M)]
        if programs:
            return list(dict.fromkeys(programs))
    return []


def _unfenced(reply: str) -> str:
    """The lines of code, from the first, until prose begins."""
    first = re.search(rf"^(?:{_OPENS_CODE}|[ \t]{{2,}}\S)", reply, re.M)
    lines = reply[first.start() :].split("\n") if first else []
    end = next((n for n, line in enumerate(lines) if not _CODE_LINE.match(line)), len(lines))
    return "\n".join(lines[:end]).rstrip()


def _only_defines(block: str) -> bool:
    outer = re.findall(r"^[^\s#)\]}].*", block, re.M)
    return bool(outer) and all(re.match(rf"{_OPENS_CODE}|[A-Z_]+ *=", line) for line in outer)


def _as_body(block: str) -> str:
    is_indented = block.lstrip("\n")[:1].isspace() or _DEFINITION.search(block)
    return block if is_indented else re.sub(r"^", "    ", block, flags=re.M)
