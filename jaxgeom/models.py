"""The Flax NNX models, their loading and their sharding."""

from jaxgeom_models.bert.classifier import BertClassifier as BertClassifier
from jaxgeom_models.bert.encoder import TextEncoder as TextEncoder
from jaxgeom_models.bert.network import Bert as Bert
from jaxgeom_models.bert.network import BertConfig as BertConfig
from jaxgeom_models.checkpoint import Checkpoint as Checkpoint
from jaxgeom_models.decoder import Decoder as Decoder
from jaxgeom_models.decoder import Forward as Forward
from jaxgeom_models.decoder_config import DecoderConfig as DecoderConfig
from jaxgeom_models.errors import ModelError as ModelError
from jaxgeom_models.operators import Architecture as Architecture
from jaxgeom_models.operators import Operator as Operator
from jaxgeom_models.probe import Probe as Probe
from jaxgeom_models.sharding import make_mesh as make_mesh
