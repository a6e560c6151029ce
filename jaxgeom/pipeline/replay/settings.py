"""What to replay. Importing this loads nothing heavy, so the command can share it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

# The options of a collection that mean nothing where the text is given, and `Replay`'s own.
NOT_REPLAYED = (
    *("max_new_tokens", "samples", "temperature", "top_p", "top_k", "stop", "steps"),
    *("batch_size", "data"),
)


@dataclass(frozen=True)
class Replay:
    """The options of a replay, beside those that it shares with a collection.

    Attributes:
      data: A run folder, or a file of rows with `prompt` and `reply` or with `messages`: JSONL,
        JSON, CSV, TSV, .xlsx or Parquet. In Python, also a list of dicts, a DataFrame, a
        datasets.Dataset or a Run.
      skip_long: Leave out and count the texts that are past the model's context.
    """

    data: str | Path | Iterable[Any] = field(repr=False)
    skip_long: bool = False
