"""Rows of a data set on the Hugging Face hub."""

import random
from typing import Any

from jaxgeom.errors import JaxgeomError, option
from jaxgeom.tasks.cells import Table
from jaxgeom.tasks.columns import Columns
from jaxgeom.tasks.task import HubSplit
from jaxgeom_models.hub import hub_is_silent, without_tokens


def read_hub(hub: HubSplit, columns: Columns, limit: int | None, seed: int) -> Table:
    """A seeded sample of a split, in the split's order; a larger limit extends a smaller one."""
    dataset = _download(hub)
    order = random.Random(seed).sample(range(len(dataset)), len(dataset))
    chosen = sorted(order[:limit])
    # A row without an id is known by its position in the split, whatever the sample.
    records = ((f"row {i + 1}", {"id": str(i), **dataset[i]}.items()) for i in chosen)
    return columns.select(str(hub), records)


def _download(hub: HubSplit) -> Any:
    instead = f"or give the rows with {option('data', 'FILE')}."
    if hub_is_silent(hub.repository, "dataset"):
        raise JaxgeomError(
            f"The Hugging Face hub cannot be reached for {hub}; check the connection, set "
            f"HF_HUB_OFFLINE=1 to use a cached copy, {instead}"
        )
    import datasets

    try:
        return datasets.load_dataset(hub.repository, hub.config, split=hub.split)
    except Exception as error:  # `datasets` has no one type for its failures.
        cause = " ".join(without_tokens(str(error)).split()).rstrip(".")[:200] or repr(error)
        if "gated" in cause.lower():
            raise JaxgeomError(
                f"{hub.repository} is gated; accept its terms at https://huggingface.co/datasets/"
                f"{hub.repository} and run `hf auth login`, {instead}"
            ) from error
        raise JaxgeomError(f"{hub} could not be loaded ({cause}); try again, {instead}") from error
