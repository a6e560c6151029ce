"""PyTorch multiplies float32 with MKL, which is slow on AMD processors; bfloat16 avoids it."""

from typing import Any

import torch
from torch.utils.mkldnn import MkldnnLinear


def with_onednn(model: Any) -> Any:
    """`model` with its float32 linear layers moved to oneDNN, for inference."""
    for name, module in list(model.named_modules()):
        if isinstance(module, torch.nn.Linear) and module.weight.dtype == torch.float32:
            model.set_submodule(name, MkldnnLinear(module, torch.float32))
    return model
