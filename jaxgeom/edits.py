"""Changes to a decoder's states, for a `Decoder` call or a `Request`."""

from jaxgeom_models.edits import Add as Add
from jaxgeom_models.edits import Edit as Edit
from jaxgeom_models.edits import Remove as Remove
from jaxgeom_models.edits import Replace as Replace
