"""The operators' networks and training recipe in PyTorch, from the same weights and batches."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from torch import nn

from benchmarks.case import Answer, Call
from benchmarks.features.operators import KINDS, RIDGES, EpochClock, load_pairs

BATCH = 64


def _uniform(rng: np.random.Generator, shape: tuple[int, int], variance: float) -> torch.Tensor:
    return torch.from_numpy(rng.random(shape, np.float32)).sub_(0.5).mul_(math.sqrt(12 * variance))


def _linear(shape: tuple[int, int], rng: np.random.Generator | None) -> nn.Linear:
    layer = nn.Linear(*shape, device="meta")
    weight = _uniform(rng, shape, 1 / shape[0]).T if rng else torch.zeros(shape[::-1])
    layer.weight = nn.Parameter(weight.contiguous())
    layer.bias = nn.Parameter(torch.zeros(shape[1]))
    return layer


def _perceptron(widths: Sequence[int], rng: np.random.Generator) -> nn.Sequential:
    *hidden, last = pairwise(widths)
    layers = [part for shape in hidden for part in (_linear(shape, rng), nn.GELU())]
    return nn.Sequential(*layers, _linear(last, None))


class DeepONet(nn.Module):
    def __init__(self, widths: Sequence[int], rng: np.random.Generator) -> None:
        super().__init__()
        width, hidden, rank = widths
        self.branch = _perceptron(widths, rng)
        self.coordinates = nn.Parameter(_uniform(rng, (width, hidden), 1.0))
        self.trunk = _linear((hidden, rank), rng)
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        basis = self.trunk(nn.functional.gelu(self.coordinates))
        return nn.functional.linear(self.branch(x), basis, self.bias)


def train(
    folder: Path,
    kind: str,
    epochs: int,
    learning_rate: float = 1e-4,
    compiled: bool = False,
    on_epoch: Callable[[], None] = lambda: None,
    dtype: str = "float32",
) -> tuple[np.ndarray, list[torch.Tensor]]:
    """Fused AdamW. Gives each epoch's validation MSE, and the weights of the best."""
    pairs, widths, variance = load_pairs(folder, kind)
    model = (DeepONet if kind == "deeponet" else _perceptron)(widths, np.random.default_rng(0))
    x, y, held_x, held_y = map(torch.from_numpy, pairs)
    optimizer = torch.optim.AdamW(model.parameters(), learning_rate, fused=True)
    steps = epochs * math.ceil(len(x) / BATCH)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    best = [weight.detach().clone() for weight in model.parameters()]

    def eager_loss(inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cpu", enabled=dtype == "bfloat16"):
            return nn.functional.mse_loss(model(inputs), targets)

    if compiled:
        torch.compiler.reset()
    loss = torch.compile(eager_loss, dynamic=False) if compiled else eager_loss
    losses: list[float] = []
    for number in range(1, epochs + 1):
        order = np.random.default_rng([0, number]).permutation(len(x))
        for rows in torch.from_numpy(order).split(BATCH):
            optimizer.zero_grad()
            loss(x[rows], y[rows]).backward()
            optimizer.step()
            schedule.step()
        with torch.no_grad():
            losses.append(eager_loss(held_x, held_y).item())
            if losses[-1] == min(losses):
                for kept, weight in zip(best, model.parameters(), strict=True):
                    kept.copy_(weight)
        on_epoch()
    return variance * np.array(losses), best


def ridge(folder: Path, kind: str) -> tuple[float, list[torch.Tensor]]:
    """The least validation MSE over the same 25 penalties, from one SVD."""
    pairs, _, variance = load_pairs(folder, kind)
    x, y, held_x, held_y = (torch.from_numpy(array).double() for array in pairs)
    left, values, right = torch.linalg.svd(x, full_matrices=False)
    turned, held = left.T @ y, held_x @ right.T
    factors = [values / (values**2 + p * values[0] ** 2) for p in np.logspace(-9, 3, 25)]
    errors = [nn.functional.mse_loss(held * f @ turned, held_y).item() for f in factors]
    return variance * min(errors), [(right.T * factors[np.argmin(errors)] @ turned).float()]


def stage(folder: Path, epochs: int, dtype: str) -> Call:
    """It is handed the features, and computes no test scores or intervals."""

    def call(out: Path) -> Answer:
        errors: dict[str, float | np.ndarray] = {}
        for kind in RIDGES + KINDS:
            fit = (
                ridge(folder, kind) if kind in RIDGES else train(folder, kind, epochs, dtype=dtype)
            )
            errors[kind], weights = fit
            torch.save(weights, out / f"{kind}.pt")
        return errors

    return call


def epoch(
    folder: Path,
    epochs: int,
    learning_rate: float = 1e-4,
    compiled: bool = False,
    dtype: str = "float32",
) -> Call:
    def call(out: Path) -> Answer:
        clock = EpochClock()
        curves = {
            kind: train(
                folder, kind, epochs, learning_rate, compiled, partial(clock.tick, kind), dtype
            )[0]
            for kind in KINDS
        }
        return curves | dict(clock.answer())

    return call
