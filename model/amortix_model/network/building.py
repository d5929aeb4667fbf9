"""The network that a configuration describes."""

from __future__ import annotations

from amortix_model.encoding.features import Features, plain_scales
from amortix_model.encoding.layout import Layout
from amortix_model.network.chain_network import ChainNetwork, Shapes
from amortix_model.network.config import NetworkConfig
from amortix_model.network.transformer import Transformer

AnyNetwork = Transformer | ChainNetwork


def network_for(layout: Layout, config: NetworkConfig) -> AnyNetwork:
    if config.encoder == "attention":
        return Transformer(layout, config)
    return ChainNetwork(Shapes.of(Features(layout, config)), config)


def stored_shapes(layout: Layout, network: AnyNetwork) -> dict[str, tuple[int, ...]]:
    """What a version's weights hold."""
    shapes = {name: weight.shape for name, weight in network.weights.items()}
    if network.config.encoder != "attention":
        shapes |= {name: array.shape for name, array in plain_scales(layout, network.config).items()}
    return shapes
