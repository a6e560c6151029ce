"""eOBQA (Jhamtani and Clark 2020, CC BY 4.0): two-fact chains that crowd workers labelled."""

import http.client
import urllib.request
from pathlib import Path

from jaxgeom.chains.sources import load_chains
from jaxgeom.chains.text import TextChains
from jaxgeom.errors import JaxgeomError, option
from jaxgeom.store.files import atomic_write

URL = (
    "https://raw.githubusercontent.com/harsh19/Reasoning-Chains-MultihopQA/HEAD/"
    "data/eobqa/obqa_chains.tsv.processed.tsv"
)
CHAINS, VALID = 998, 95
_TIMEOUT_SECONDS = 20


def is_whole_eobqa(chains: TextChains) -> bool:
    """Whether these chains have the counts of the file that the paper analysed."""
    two_facts = all(len(chain.steps) == 2 for chain in chains)
    return two_facts and (len(chains), chains.labels.sum()) == (CHAINS, VALID)


def download_eobqa(folder: Path) -> Path:
    """The file in `folder`, fetched unless it is there. Only a complete file is kept."""
    path = folder / "obqa_chains.tsv"
    if path.exists():
        return path
    with atomic_write(path) as scratch:
        try:
            with urllib.request.urlopen(URL, timeout=_TIMEOUT_SECONDS) as reply:
                scratch.write_bytes(reply.read())
            if not is_whole_eobqa(load_chains(scratch)):
                raise JaxgeomError(f"it does not hold {CHAINS} chains, {VALID} of them valid")
        except (OSError, http.client.HTTPException, JaxgeomError) as error:
            raise JaxgeomError(
                f"eOBQA could not be downloaded from {URL} ({str(error).rstrip('.')}); fetch the "
                f"file yourself and give it with {option('data')}."
            ) from error
    return path
