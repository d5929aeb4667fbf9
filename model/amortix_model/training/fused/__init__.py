"""The training step as one compiled function: on a CPU, torch spends most of so small a step between operations."""

from __future__ import annotations

import ctypes
import os
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from amortix.errors import InvalidInput, TrainingFailed
from amortix_model.network.constants import weight_shapes
from amortix_model.network.transformer import Transformer
from amortix_model.training.batches import Batch
from amortix_model.training.optimizer import NEWTON_SCHULZ

LANES, MOST_COMPONENTS = 16, 32
FLAGS = ["-std=c++17", "-O3", "-march=native", "-fno-math-errno", "-Wno-psabi", "-shared", "-fPIC"]


@cache
def library() -> ctypes.CDLL:
    """Compiled afresh for this processor, in a folder that nobody else can write to."""
    with tempfile.TemporaryDirectory() as folder:
        built = f"{folder}/step.so"
        command = [os.environ.get("CXX", "c++"), *FLAGS, str(Path(__file__).with_name("step.cpp")), "-o", built]
        try:
            subprocess.run(command, check=True, capture_output=True, text=True)
            compiled = ctypes.CDLL(built)
        except (OSError, subprocess.CalledProcessError) as error:
            cause = getattr(error, "stderr", None) or str(error)
            raise TrainingFailed(
                f"fused training needs GCC 12 or newer for C++; install it, or set fused: false. {cause[:300]}"
            ) from error
    compiled.loss_and_gradient.restype = ctypes.c_double
    return compiled


class FusedStep:
    def __init__(self, network: Transformer, order: list[Tensor]) -> None:
        """`gradient` lists the network's parameters in this order."""
        config = network.config
        if config.width != LANES * config.heads or config.hidden % LANES or config.components > MOST_COMPONENTS:
            raise InvalidInput(
                f"fused training needs a width of {LANES} for each head, a hidden size that {LANES} divides, "
                f"and at most {MOST_COMPONENTS} components",
                "network",
            )
        self.network, self._library = network, library()
        self.gradient = torch.zeros(sum(p.numel() for p in order))
        parts = dict(zip(order, torch.split(self.gradient, [p.numel() for p in order]), strict=True))
        listed = [network.get_parameter(name) for name in weight_shapes(network.layout, config)]
        self._addresses = torch.from_numpy(np.array([(p.data_ptr(), parts[p].data_ptr()) for p in listed], np.uintp))

    def loss(self, batch: Batch) -> float:
        """Also fills `gradient`."""
        network, layout, config = self.network, self.network.layout, self.network.config
        tokens = torch.from_numpy(np.concatenate([batch.sources, batch.queries], 1))
        features = network.embedding.features(tokens, network.neighbours(tokens, torch.from_numpy(batch.sources), 0))
        sizes = [*batch.sources.shape[:2], batch.queries.shape[1], layout.token_size, layout.x_size, features.shape[2]]
        sizes += [
            layout.most_labels,
            layout.prior_labels,
            config.layers,
            config.heads,
            config.hidden,
            config.components,
            network.carried,
        ]
        given = [torch.tensor(sizes, dtype=torch.int32), tokens, features, torch.from_numpy(batch.targets)]
        arguments = [tensor.contiguous() for tensor in (*given, network.head.traits, self._addresses)]
        self.gradient.zero_()
        return float(self._library.loss_and_gradient(*map(_address, arguments), ctypes.c_float(network.period)))


def orthogonalize(tall: Tensor) -> Tensor:
    tall = tall.contiguous()
    library().orthogonalize(_address(tall), *tall.shape, *map(ctypes.c_float, NEWTON_SCHULZ))
    return tall


def _address(tensor: Tensor) -> ctypes.c_void_p:
    return ctypes.c_void_p(tensor.data_ptr())
