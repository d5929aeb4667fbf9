"""From a card and its weights to a model that answers, on the chosen device."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import msgspec

from amortix.spec.cards import Card
from amortix.spec.errors import BadModel, InvalidInput
from amortix_model import plugins
from amortix_model.arrays.passes import Graphs, HostGraphs
from amortix_model.encoding.features import CENTRES, PRECISION_ROOT, ZOOM, Features
from amortix_model.encoding.layout import Layout
from amortix_model.inference.model import Model
from amortix_model.network.building import AnyNetwork, network_for, stored_shapes
from amortix_model.network.config import NetworkConfig
from amortix_model.network.transformer import Transformer
from amortix_model.runtime.base import Runner
from amortix_model.runtime.chain import ChainRunner
from amortix_model.runtime.cpu import CpuRunner
from amortix_model.store import Weights, network_weights

if TYPE_CHECKING:
    from amortix_model.arrays.tensors import Module


# Runners are imported where they are chosen: serving on the CPU never pays for importing torch.


def load_model(card: Card, weights: Weights, device: str = "cpu", runner: Runner | None = None) -> Model:
    """On the device, unless a `runner` is given. A plugin's architecture runs on the CPU."""
    if is_imported(card):
        imported: Model = plugins.load("architectures", card.architecture)(card, weights)
        return imported
    model = Model(card, runner or load_runner(card, weights, device))
    for section in plugins.sections_of(card):
        if section.attach:
            section.attach(model, weights)
    return model


def is_imported(card: Card) -> bool:
    """Its architecture is a plugin's, so it has no network of Amortix's own."""
    return card.architecture in plugins.names("architectures")


def load_runner(card: Card, weights: Weights, device: str = "cpu", graphs: HostGraphs | None = None) -> Runner:
    """With `graphs`, a CPU's passes run there and not in this process."""
    layout, network = _described(card, weights)
    if device == "cpu":
        from amortix_model.runtime.sessions import LocalGraphs

        if graphs is None:
            graphs = LocalGraphs(network.passes, weights)
            # Draws and reweighting take this pass, which is slower to trace than they are to run.
            graphs.session("link" if "link" in network.passes else "step")
        if isinstance(network, Transformer):
            return CpuRunner(network, graphs)
        chosen: Graphs = graphs
    else:
        import torch

        from amortix_model.runtime.device import DeviceRunner
        from amortix_model.runtime.device_graphs import DeviceGraphs

        if isinstance(network, Transformer):
            return DeviceRunner(load_module(card, weights), torch.device(device))
        chosen = DeviceGraphs(load_module(card, weights), torch.device(device))
    return ChainRunner(network, Features(layout, network.config, weights), chosen, device)


def load_module(card: Card, weights: Weights) -> Module[Any]:
    from amortix_model.arrays.tensors import Module

    return Module(load_network(card, weights), weights)


def load_network(card: Card, weights: Weights) -> AnyNetwork:
    """The network that the card describes, once the weights are found to fit it."""
    return _described(card, weights)[1]


def _described(card: Card, weights: Weights) -> tuple[Layout, AnyNetwork]:
    if is_imported(card):
        raise BadModel(f"{card.reference} is imported, and this needs a model that Amortix trained")
    if card.architecture != "amortix":
        raise BadModel(f"{card.reference} has the architecture {card.architecture!r}; upgrade Amortix to serve it")
    try:
        config = NetworkConfig.of(card)
        layout = Layout(card.variables, config)
    except (InvalidInput, msgspec.ValidationError) as error:
        raise BadModel(f"the card of {card.reference} describes no network: {error}") from error
    network = network_for(layout, config)
    shapes = stored_shapes(layout, network)
    optional = {ZOOM: (2, len(layout.parameters)), PRECISION_ROOT: 2 * shapes.get(CENTRES, ())}
    shapes |= {name: shape for name, shape in optional.items() if name in weights}
    if {name: array.shape for name, array in network_weights(weights).items()} != shapes:
        raise BadModel(f"the weights of {card.reference} do not have the shapes that its card describes")
    return layout, network
