"""What `help` shows of everything public: its arguments, its result and an example."""

import inspect
import re

import jaxgeom
from jaxgeom.result import Result
from tests.contract.sources import ROOT

PAGES = {ROOT / "README.md", *ROOT.glob("docs/*.md")} - {ROOT / "docs/api.md"}
MANUAL = "\n".join(page.read_text(encoding="utf-8") for page in PAGES)


def public(module):
    """The faults of each function and class, and of those methods that the manual calls."""
    for name in getattr(module, "__all__", None) or vars(module):
        value, place = getattr(module, name), f"{module.__name__}.{name}"
        if name.startswith("_"):
            continue
        if inspect.ismodule(value) and module is jaxgeom:
            yield from public(value)
        elif callable(value) and is_ours(value):
            yield place, faults(value)
            for method in dir(value) if inspect.isclass(value) else ():
                shown = f".{method}(" in MANUAL and not method.startswith("_")
                if shown and callable(each := getattr(value, method)) and is_ours(each):
                    yield f"{place}.{method}", faults(each, value.__doc__ or "")


def is_ours(value):
    return (getattr(value, "__module__", None) or "").startswith("jaxgeom")


def faults(value, class_text=""):
    text = inspect.getdoc(value) or ""
    if inspect.isclass(value) and issubclass(value, tuple | Result | Exception):
        # Users get these and do not make them.
        own = vars(value).get("__doc__") or f"{value.__name__}("
        return ["no docstring"] * own.startswith(f"{value.__name__}(")
    # Flax's metaclass hides the constructor's signature.
    signature, found = inspect.signature(value.__init__ if inspect.isclass(value) else value), []
    for name, parameter in signature.parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            found.append(f"**{name}")
        elif name != "self" and not re.search(rf"(?m)^ +(\w+, )*\*?{name}(, \w+)*:", text):
            found.append(f"argument {name}")
    gives = not inspect.isclass(value) and signature.return_annotation not in (None, "None")
    if gives and not re.search(r"(?m)^(Returns|Yields):", text):
        found.append("Returns")
    # A method may be shown in its class's example.
    shown = f".{value.__name__}(" in class_text or re.search(r"(?m)^ *(>>> |Examples?:)", text)
    return found + ["example"] * (not shown)


def test_the_check_finds_each_kind_of_fault():
    def careless(given, forgotten, **options) -> int:
        """Takes more than it says.

        Args:
          given: something.
        """

    assert faults(careless) == ["argument forgotten", "**options", "Returns", "example"]


def test_everything_public_spells_out_its_arguments_result_and_an_example():
    checked = dict(public(jaxgeom))
    assert {"jaxgeom.collect", "jaxgeom.Run.open", "jaxgeom.kernels.pca"} <= checked.keys()
    lacking = [f"{name}: {', '.join(x)}" for name, x in checked.items() if x]
    assert not lacking, "\n".join(lacking)
