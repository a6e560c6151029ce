"""The base of every error, and how a message names an option. All three packages import this."""

import json
from collections.abc import Iterator
from contextlib import contextmanager

_as_flags = False


class JaxgeomError(ValueError):
    """Something the user can put right; the message names the cause and the remedy.

    Example:
      >>> import jaxgeom
      >>> try:
      ...     jaxgeom.Run("nowhere")
      ... except jaxgeom.JaxgeomError as error:
      ...     print(str(error).partition(",")[0])
      nowhere is not a run folder
    """


def option(keyword: str, value: object = None) -> str:
    """An option as its reader would type it: a keyword in Python, and a flag in a command.

    >>> print(option("max_new_tokens"), option("layers", "all"), option("replace", True))
    `max_new_tokens=` `layers="all"` `replace=True`
    >>> with naming_flags():
    ...     print(option("max_new_tokens"), option("layers", "all"), option("replace", True))
    --max-new-tokens --layers all --replace
    """
    if _as_flags:
        flag = "--" + keyword.replace("_", "-")
        return flag if value is None or value is True else f"{flag} {value}"
    shown = json.dumps(value) if isinstance(value, str) else value
    return f"`{keyword}={'' if value is None else shown}`"


@contextmanager
def naming_flags() -> Iterator[None]:
    """While a command runs, in all its threads."""
    global _as_flags
    _as_flags = True
    try:
        yield
    finally:
        _as_flags = False
