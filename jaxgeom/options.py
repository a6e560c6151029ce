"""An options record stands once: functions and commands take their arguments and help from it."""

import inspect
import re
from collections.abc import Callable, Sequence
from functools import wraps
from numbers import Real
from typing import Any, TypeVar

from jaxgeom.errors import require

Returned = TypeVar("Returned")


def entries(record: type) -> dict[str, str]:
    """What the dataclass's docstring, or a base's, says of each field under "Attributes:"."""
    text = "\n".join(inspect.getdoc(each) or "" for each in reversed(record.__mro__))
    return dict(re.findall(r"^  (\w+): (.*(?:\n    .*)*)", text, re.M))


def takes(
    record: type, without: Sequence[str] = ()
) -> Callable[[Callable[..., Returned]], Callable[..., Returned]]:
    """Spell out the function's parameter of this dataclass as its fields, but for those `without`.

    Fields without a default stand in its place, and the others become keywords. The entries of
    those replace the record's name, in braces, in the function's docstring.
    """
    fields = [f for f in inspect.signature(record).parameters.values() if f.name not in without]
    required = [each for each in fields if each.default is each.empty]
    keywords = [each.replace(kind=each.KEYWORD_ONLY) for each in fields[len(required) :]]
    described = "\n  ".join(f"{each.name}: {entries(record).get(each.name)}" for each in keywords)

    def decorate(function: Callable[..., Returned]) -> Callable[..., Returned]:
        own = list(inspect.signature(function).parameters.values())
        at = [each.annotation for each in own].index(record)
        parameters = [*own[:at], *required, *own[at + 1 :], *keywords]
        spelled = inspect.signature(function).replace(parameters=parameters)

        @wraps(function)
        def called(*arguments: Any, **named: Any) -> Returned:
            try:
                given = spelled.bind(*arguments, **named).arguments
            except TypeError as error:
                raise TypeError(f"{function.__name__}(): {error}") from None
            chosen = {
                each.name: _typed(each, given.pop(each.name, each.default)) for each in fields
            }
            return function(**given, **{own[at].name: record(**chosen)})

        text = inspect.getdoc(function) or ""
        called.__doc__ = text.replace(f"{{{record.__name__}}}", described)
        vars(called)["__signature__"] = spelled
        return called

    return decorate


def _typed(field: inspect.Parameter, value: Any) -> Any:
    """NumPy's numbers become Python's, which can be saved. What is no number is refused as one."""
    if getattr(value, "shape", None) == ():
        value = value.item()
    if value is not None and field.annotation in (int, int | None):
        is_whole = isinstance(value, Real) and value % 1 == 0
        require(is_whole, field.name, repr(value), "give a whole number")
        return int(value)
    if value is not None and field.annotation in (float, float | None):
        require(isinstance(value, Real), field.name, repr(value), "give a number")
    return value
