"""The network: sources (a context, then a causal buffer) are read by each other and by queries."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from amortix_model import layout as col
from amortix_model.layout import Layout
from amortix_model.network.block import Block
from amortix_model.network.config import NetworkConfig
from amortix_model.network.embedding import Embedding, pair_features
from amortix_model.network.head import SKIP_LAYERS, Head


class Transformer(nn.Module):
    def __init__(self, layout: Layout, config: NetworkConfig) -> None:
        super().__init__()
        self.layout, self.config, self.components = layout, config, config.components
        self.embedding = Embedding(layout, config)
        self.layers = [Block(config) for _ in range(config.layers)]
        self.blocks = nn.ModuleList(self.layers)
        self.head = Head(layout, config)

    def forward(self, sources: Tensor, queries: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The queries' distributions, and each layer's keys and values [rows, sources, 2, heads, size]."""
        count = sources.shape[1]
        tokens = torch.cat([sources, queries], 1)
        states, values = self.embedding(tokens), tokens[..., col.VALUE : col.X]
        pairs = pair_features(tokens, sources, self.layout.x_size)
        cache, averages = [], []
        for block in self.layers:
            projected = block.project(states, values)
            asked, answered = projected[:, :, 0], projected[:, :count, 1:]
            cache.append(answered)
            last = block is self.layers[-1]
            if last:  # Nothing reads the sources' final states.
                states, asked, pairs = states[:, count:], asked[:, count:], pairs[:, :, count:]
            attended = attend(asked, answered, block.bias(pairs))
            averages.append(attended[..., 0] if last else attended[:, count:, :, 0])
            states = block.update(states, attended)
        return self.head(states, torch.cat(averages[-SKIP_LAYERS:], -1), queries), cache


def attend(asked: Tensor, answered: Tensor, bias: Tensor) -> Tensor:
    keys, values = answered.permute(2, 0, 3, 1, 4).unbind(0)
    return F.scaled_dot_product_attention(asked.transpose(1, 2), keys, values, bias).transpose(1, 2)
