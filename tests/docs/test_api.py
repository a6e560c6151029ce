import jaxgeom
from docs.build_api import PAGE, reference


def test_the_api_reference_is_current():
    assert PAGE.read_text("utf-8") == reference(), "run: python docs/build_api.py"


def test_it_has_every_public_name_and_the_options_that_are_spelled_out():
    page = PAGE.read_text("utf-8")
    for name in {*jaxgeom.__all__, "Add", "Decoder", "coherence"} - {"edits", "kernels", "models"}:
        assert f"\n### `{name}`\n" in page
    assert "max_new_tokens=512" in page
