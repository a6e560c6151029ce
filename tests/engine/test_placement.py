import pytest

from jaxgeom import JaxgeomError
from jaxgeom.engine import memory
from jaxgeom.engine.placement import candidate_decoders, require_room
from jaxgeom_models.decoder_config import KNOWN_MODELS

LLAMA_70B = KNOWN_MODELS["meta-llama/Llama-3.1-70B-Instruct"]


@pytest.mark.parametrize(
    ("room", "dtype", "quantize", "offered", "withheld"),
    [
        (130, "bfloat16", None, ["add quantize='int8' (72.7 GB)", "use 2 devices", "replay"], []),
        (22, "bfloat16", None, ["use 8 devices", "replay, which streams"], ["quantize="]),
        (22, "bfloat16", "int8", ["its int8 weights", "use 4 devices"], ["quantize="]),
        (200, "float32", None, ["add dtype='bfloat16' (141.1 GB)"], ["quantize="]),
        (1, "bfloat16", None, ["larger devices"], ["quantize=", "replay"]),
    ],
)
def test_a_refusal_offers_what_would_fit(monkeypatch, room, dtype, quantize, offered, withheld):
    monkeypatch.setattr(memory, "free_bytes", lambda _: room * 10**9)
    with pytest.raises(JaxgeomError) as refusal:
        require_room("70B", candidate_decoders(LLAMA_70B, dtype, (1, 1), quantize=quantize))
    message = str(refusal.value).replace("`", "").replace('"', "'")
    assert all(way in message for way in offered), message
    assert not any(way in message for way in withheld), message
