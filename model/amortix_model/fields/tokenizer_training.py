"""Training the tokenizer: for each family an encoder, a residual quantizer (Zeghidour et al. 2021) and a decoder."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from amortix.fields.features import family_sizes
from amortix.fields.schema import FAMILIES
from amortix.spec.arrays import Floats
from amortix.spec.extras import require
from amortix_model.encoding.layout import Ints
from amortix_model.fields.config import TokenizerConfig
from amortix_model.fields.stage import Stage, seeded

# A code that gets less than this share of an even load is moved to where the data are.
DEAD_SHARE = 0.05
DECAY = 0.98
# Each row moves up to this far towards or away from a near neighbour, or the later codebooks learn the rows by heart.
JITTER = 0.5
NEIGHBOURS, MOST_COMPARED, ROWS_AT_ONCE = 16, 32_768, 512


class ResidualMLP(nn.Module):
    """A linear map with a small correction, so that it stays sensible where the training rows are few."""

    def __init__(self, inputs: int, width: int, outputs: int) -> None:
        super().__init__()
        self.straight = nn.Linear(inputs, outputs, bias=False)
        self.hidden = nn.Linear(inputs, width)
        self.out = nn.Linear(width, outputs)
        nn.init.zeros_(self.out.weight)
        nn.init.zeros_(self.out.bias)

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.straight(x) + self.out(F.silu(self.hidden(x)))
        return result


class Family(nn.Module):
    def __init__(self, features: Tensor, levels: int, config: TokenizerConfig) -> None:
        super().__init__()
        size = features.shape[1]
        dimensions = min(config.dimensions, features.shape[1])
        self.encoder = ResidualMLP(size, config.width, dimensions)
        self.decoder = ResidualMLP(dimensions, config.width, size)
        # From the principal components, in which distances are the features' own.
        axes = torch.linalg.eigh(features.T @ features).eigenvectors[:, -dimensions:]
        self.encoder.straight.weight.data.copy_(axes.T)
        self.decoder.straight.weight.data.copy_(axes)
        self.quantizer: Any = require("vector_quantize_pytorch", "fields").ResidualVQ(
            dim=dimensions,
            num_quantizers=levels,
            codebook_size=config.codes,
            kmeans_init=True,
            decay=DECAY,
            dead_code_threshold_ratio=DEAD_SHARE,
            rotation_trick=False,
            commitment_weight=config.commitment,
            codebook_diversity_loss_weight=config.entropy,
            codebook_diversity_temperature=10.0,
        )

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The reconstruction, the tokens, and the commitment less the codebooks' entropy."""
        quantized, tokens, penalty = self.quantizer(self.encoder(features)[None])
        return self.decoder(quantized[0]), tokens[0], penalty.mean()


class TokenizerRun(Stage):
    """On standardized features. It is so small that it always trains on the CPU."""

    stream = 12

    def __init__(
        self, features: Floats, channels: int, config: TokenizerConfig, seed: int, checkpoint: Path | None = None
    ) -> None:
        self._features = torch.split(torch.from_numpy(features).float(), list(family_sizes(channels)), 1)
        self._near = [_neighbours(part) for part in self._features]
        with seeded(seed):
            self.families = [Family(*pair, config) for pair in zip(self._features, config.tokens, strict=True)]
        network = nn.ModuleDict(dict(zip(FAMILIES, self.families, strict=True)))
        super().__init__(network, config, config.batch_size, seed, checkpoint, torch.device("cpu"))

    def arrays(self) -> dict[str, np.ndarray]:
        """As `Tokenizer` takes them."""
        named = {name: t for name, t in self._network.state_dict().items() if ".quantizer." not in name}
        named |= {f"{name}.codebooks": f.quantizer.codebooks for name, f in zip(FAMILIES, self.families, strict=True)}
        return {name: tensor.numpy().copy() for name, tensor in named.items()}

    def _loss(self, step: int, rng: np.random.Generator) -> Tensor:
        rows = rng.integers(len(self._features[0]), size=self._rows)
        losses = []
        for family, features, near in zip(self.families, self._features, self._near, strict=True):
            others = near[rows, rng.integers(near.shape[1], size=len(rows))]
            batch = features[rows].lerp(features[others], JITTER * (2 * torch.rand(len(rows), 1) - 1))
            reconstruction, _, penalty = family(batch)
            losses.append(F.mse_loss(reconstruction, batch) + penalty)
        return torch.stack(losses).mean()


def _neighbours(rows: Tensor) -> Ints:
    """[rows, NEIGHBOURS]: the places of the nearest."""
    distances = (torch.cdist(block, rows[:MOST_COMPARED]) for block in torch.split(rows, ROWS_AT_ONCE))
    return torch.cat([block.topk(NEIGHBOURS, largest=False).indices for block in distances]).numpy()
