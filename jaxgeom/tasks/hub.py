"""Rows of a data set on the Hugging Face hub."""

import random
from typing import Any

from jaxgeom.errors import JaxgeomError, option
from jaxgeom.tasks.cells import Table, select_columns
from jaxgeom.tasks.task import HubSplit, Layout
from jaxgeom_models.hub import hub_is_silent, without_tokens


def read_hub(hub: HubSplit, layout: Layout, limit: int | None, seed: int) -> Table:
    """A seeded sample of a split, in the split's order; a larger limit extends a smaller one."""
    if hub_is_silent(hub.repository, "dataset"):
        raise JaxgeomError(
            f"The Hugging Face hub cannot be reached for {hub}; check the connection, set "
            "HF_HUB_OFFLINE=1 to use a cached copy, or give the rows with "
            f"{option('data', 'FILE')}."
        )
    dataset = _download(hub)
    order = random.Random(seed).sample(range(len(dataset)), len(dataset))
    chosen = sorted(order[:limit])
    # A row without an id is known by its position in the split, whatever the sample.
    records = (
        (f"row {index + 1}", {"id": str(index), **row}.items())
        for index, row in zip(chosen, dataset.select(chosen), strict=True)
    )
    return select_columns(str(hub), records, layout.required, layout.optional)


def _download(hub: HubSplit) -> Any:
    import datasets

    try:
        return datasets.load_dataset(hub.repository, hub.config, split=hub.split)
    except Exception as error:  # `datasets` has no one type for its failures.
        cause = " ".join(without_tokens(str(error)).split()).rstrip(".")[:200] or repr(error)
        if "gated" in cause.lower():
            raise JaxgeomError(
                f"{hub.repository} is gated; accept its terms at "
                f"https://huggingface.co/datasets/{hub.repository} and run `hf auth login`, or "
                f"give the rows with {option('data', 'FILE')}."
            ) from error
        raise JaxgeomError(
            f"{hub} could not be loaded ({cause}); try again, or give the rows with "
            f"{option('data', 'FILE')}."
        ) from error
