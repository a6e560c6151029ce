"""Write api.md from the docstrings: `python docs/build_api.py`.

It reads the imported objects and not the source, since `options.takes` spells out many signatures
and docstrings only then.
"""

import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jaxgeom

PAGE = Path(__file__).with_name("api.md")
OPENING = """# API reference

This page lists every public function and class, with its arguments and its result. In Python,
`help(name)` shows the same text with the types and an example. The page is written from the
docstrings by `python docs/build_api.py`, so change those and not this file."""


def is_ours(value: Any) -> bool:
    return (getattr(value, "__module__", None) or "").startswith("jaxgeom")


def call(name: str, value: Any) -> str:
    """Without annotations, whose spelling depends on the versions of Python and JAX."""
    if inspect.isclass(value) and is_ours(value.__init__):
        value = value.__init__  # Flax's metaclass hides its signature.
    given = inspect.signature(value).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in given if each.name != "self"]
    text = re.sub(r"<function .*? at \w+>", "...", f"{name}{inspect.Signature(bare)}")
    return textwrap.fill(text, 100, subsequent_indent="    ")


def parts(value: Any) -> tuple[str, str]:
    """The docstring's first paragraph, and the rest up to its example."""
    text = re.split(r"(?m)^(?:Examples?:| *>>> )", inspect.getdoc(value) or "")[0]
    summary, _, rest = text.strip().partition("\n\n")
    return summary, rest


def entry(name: str, value: Any, heading: str = "###") -> Iterator[str]:
    summary, rest = parts(value)
    yield f"{heading} `{name}`\n\n{summary}"
    # A class that lists no arguments is a record, which users get and do not make.
    if not inspect.isclass(value) or "Args:" in rest:
        rest = f"{call(name, value)}\n\n{rest}".strip()
    if rest:
        yield f"```text\n{rest}\n```"
    if inspect.isclass(value):
        yield from members(name, value)


def members(owner_name: str, owner: type) -> Iterator[str]:
    """An entry for each of its own methods that takes arguments, and a line for the others."""
    lines, entries = [], []
    for name in dir(owner):
        member = getattr(owner, name, None)
        function = member.fget if isinstance(member, property) else member
        is_public = name == "__call__" or not name.startswith("_")
        if not (is_public and inspect.isroutine(function) and is_ours(function)):
            continue
        summary, rest = parts(function)
        if "Args:" in rest and name in vars(owner):
            entries += entry(f"{owner_name}.{name}", function, "####")
        elif summary and (rest or name in vars(owner)):
            shown = call(name, function) if function is member else name
            lines.append(" ".join(f"- `{shown}`: {summary}".split()))
    yield from filter(None, ["\n".join(lines), *entries])


def reference() -> str:
    blocks = [OPENING]
    for module in (jaxgeom, jaxgeom.edits, jaxgeom.models, jaxgeom.kernels):
        names = getattr(module, "__all__", None) or vars(module)
        found = {name: getattr(module, name) for name in sorted(names, key=str.lower)}
        found = {name: value for name, value in found.items() if callable(value) and is_ours(value)}
        blocks += [f"## {module.__name__}", parts(module)[0]]
        for name, value in found.items():
            if name != value.__name__ and found.get(value.__name__) is value:
                blocks.append(f"### `{name}`\n\nAnother name for `{value.__name__}`.")
            else:
                blocks += entry(name, value)
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
