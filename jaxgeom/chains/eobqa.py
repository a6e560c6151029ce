"""eOBQA (Jhamtani and Clark 2020, CC BY 4.0): two-fact chains that crowd workers labelled."""

from pathlib import Path

from jaxgeom.chains.sources import load_chains
from jaxgeom.chains.text import TextChains
from jaxgeom.errors import JaxgeomError
from jaxgeom.store.downloads import download

URL = (
    "https://raw.githubusercontent.com/harsh19/Reasoning-Chains-MultihopQA/HEAD/"
    "data/eobqa/obqa_chains.tsv.processed.tsv"
)
CHAINS, VALID = 998, 95


def is_whole_eobqa(chains: TextChains) -> bool:
    """Whether these chains have the counts of the file that the paper analysed."""
    two_facts = all(len(chain.steps) == 2 for chain in chains)
    return two_facts and (len(chains), chains.labels.sum()) == (CHAINS, VALID)


def download_eobqa(folder: Path) -> Path:
    """The file in `folder`, fetched unless it is there. Only a complete file is kept."""
    return download("eOBQA", URL, folder / "obqa_chains.tsv", _require_whole)


def _require_whole(path: Path) -> None:
    if not is_whole_eobqa(load_chains(path)):
        raise JaxgeomError(f"it does not hold {CHAINS} chains, {VALID} of them valid")
