"""Changes to a decoder's states, for a `Decoder` call, a `Request` or a run."""

from jaxgeom.store.edit_files import load as load
from jaxgeom.store.edit_files import save as save
from jaxgeom_models.edits import Add as Add
from jaxgeom_models.edits import Edit as Edit
from jaxgeom_models.edits import Remove as Remove
from jaxgeom_models.edits import Replace as Replace
