"""The source of the three packages."""

import ast
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parents[2]
PACKAGES = ("jaxgeom", "kernels/jaxgeom_kernels", "models/jaxgeom_models")
MODULES = {
    ".".join(path.relative_to((ROOT / package).parent).with_suffix("").parts): path
    for package in PACKAGES
    for path in sorted((ROOT / package).rglob("*.py"))
}


@cache
def _nodes(module):
    return list(ast.walk(ast.parse(MODULES[module].read_text(encoding="utf-8"))))


def calls(module):
    return [node for node in _nodes(module) if isinstance(node, ast.Call)]


def _strings(nodes):
    return [n for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str)]


def docstrings(module):
    """Those of attributes too."""
    return _strings(node.value for node in _nodes(module) if isinstance(node, ast.Expr))


def texts(module):
    """Every string but the docstrings, with a 0 in place of each value that is put into it."""
    joined = [node for node in _nodes(module) if isinstance(node, ast.JoinedStr)]
    skipped = {*docstrings(module), *(part for node in joined for part in node.values)}
    found = [node.value for node in _strings(_nodes(module)) if node not in skipped]
    for node in joined:
        found.append("".join(p.value if isinstance(p, ast.Constant) else "0" for p in node.values))
    return found
