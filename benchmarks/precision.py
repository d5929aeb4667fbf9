"""How far answers move when the blocks' products lose digits, imitated on the CPU by rounding their inputs.

python -m benchmarks.precision
"""

import argparse
from contextlib import contextmanager

import msgspec
import numpy as np
import torch

from amortix.spec.wire import Token
from amortix.tables import format_table
from amortix_model.arrays.tensors import Torch
from amortix_model.inference.model import Model
from amortix_model.loading import load_model, load_module
from amortix_model.runtime.device import DeviceRunner
from amortix_model.store import SHIPPED_FOLDER, Store
from amortix_model.tasks import SHIPPED

# TF32 keeps as many bits as float16 does.
FORMATS = {"TF32": torch.float16, "bfloat16": torch.bfloat16}


class Rounding(Torch):
    """Rounds both sides of each product that is allowed to lose digits."""

    def __init__(self, dtype):
        super().__init__()
        self.lower = dtype
        self.dtype = torch.float32

    @contextmanager
    def lower_precision(self):
        self.dtype = self.lower
        yield
        self.dtype = torch.float32

    def linear(self, x, weight, bias=None):
        return super().linear(x.to(self.dtype).float(), weight.to(self.dtype).float(), bias)


def with_rounded_products(card, weights, dtype):
    module = load_module(card, weights)
    module.xp = Rounding(dtype)
    return Model(card, DeviceRunner(module, torch.device("cpu")))


def largest_shift(name, dtype):
    """Of a mean or an sd, in sds: for the latents and the observed points of the model's example."""
    store, found = Store(SHIPPED_FOLDER), []
    card, weights = store.card(name, store.current(name)), store.weights(name, store.current(name))
    for model in (load_model(card, weights), with_rounded_products(card, weights, dtype)):
        bounds = [(0, 1), (0, 1)] if model.codec.scaler.takes_domain else None
        context = model.reader.context(msgspec.convert(SHIPPED[name].schema.example, list[Token]), bounds=bounds)
        unknown = [var for var in model.layout.latents if np.isnan(context.beliefs.known[var])]
        latents = np.zeros((len(unknown), model.layout.point_size))
        latents[:, 0] = unknown
        answers = model.marginals(model.encode([context]), [np.vstack([latents, context.points])])
        found.append(np.hstack([numbers.moments() for _, numbers in answers.numeric(np.arange(len(answers.var)))]))
    return (np.abs(found[1] - found[0]) / found[0][1]).max()


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    rows = [[name, *(f"{largest_shift(name, dtype):.4f}" for dtype in FORMATS.values())] for name in SHIPPED]
    print(format_table(["largest shift, in sd", *FORMATS], rows))
