"""The names of the precisions in which a decoder can be loaded. Reading them needs no JAX."""

from jaxgeom_kernels.errors import option
from jaxgeom_models.errors import ModelError

FP8 = "float8_e4m3fn"
_WEIGHTS = {"int8": "int8", "fp8": FP8}
_AND_CACHE = "+cache"
QUANTIZATIONS = (*_WEIGHTS, *(name + _AND_CACHE for name in _WEIGHTS))


def quantized_dtypes(quantize: str | None) -> tuple[str | None, str | None]:
    """The dtypes of the layers' matrices and of the cache; None for what stays as it is."""
    if quantize is None:
        return None, None
    if quantize not in QUANTIZATIONS:
        raise ModelError(
            f"There is no quantisation {quantize!r}; give {option('quantize')} one of "
            f"{', '.join(QUANTIZATIONS)}."
        )
    weights = quantize.removesuffix(_AND_CACHE)
    return _WEIGHTS[weights], FP8 if weights != quantize else None


def precision_name(dtype: str, quantize: str | None) -> str:
    return f"{quantize} with {dtype}" if quantize else dtype
