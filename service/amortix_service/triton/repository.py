"""A Triton model repository: for each model version, the CPU runner's graphs and a backend that runs them."""

from __future__ import annotations

import hashlib
import shutil
import tempfile
from importlib.metadata import version
from pathlib import Path

import msgspec
import onnx

from amortix.cards import Card
from amortix_model.runners.cpu import GRAPHS
from amortix_model.runners.onnx_network import OnnxNetwork
from amortix_model.store import Weights


def triton_name(card: Card, weights: Weights) -> str:
    """It changes with anything that changes the graphs, so that a stale export is never asked."""
    digest = hashlib.sha256(msgspec.json.encode([version("amortix"), card.variables, card.network]))
    for name in sorted(weights):
        digest.update(weights[name].tobytes())
    return f"{card.name}-{card.version}-{digest.hexdigest()[:12]}"


def export(repository: Path, name: str, network: OnnxNetwork) -> None:
    """A Triton that polls the repository sees all of the model or none of it."""
    if (repository / name).exists():
        return
    repository.mkdir(parents=True, exist_ok=True)
    draft = Path(tempfile.mkdtemp(prefix=".draft-", dir=repository))
    try:
        draft.chmod(0o755)
        (draft / "1").mkdir()
        shutil.copyfile(Path(__file__).with_name("backend.py"), draft / "1" / "model.py")
        # Amortix makes the batches, so Triton makes none.
        config = ['backend: "python"', "max_batch_size: 0", "instance_group { kind: KIND_CPU count: 1 }"]
        for graph, build in GRAPHS.items():
            content = build(network)
            (draft / "1" / f"{graph}.onnx").write_bytes(content)
            config += _tensors(graph, onnx.load_model_from_string(content).graph)
        (draft / "config.pbtxt").write_text("\n".join(config) + "\n")
        draft.rename(repository / name)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _tensors(name: str, graph: onnx.GraphProto) -> list[str]:
    lines = []
    for tensor in graph.input:
        sizes = [size.dim_value or -1 for size in tensor.type.tensor_type.shape.dim]
        lines.append(f'input {{ name: "{name}.{tensor.name}" data_type: TYPE_FP32 dims: {sizes} optional: true }}')
    for position in range(len(graph.output)):
        # Distributions come first, then an encoding's memory or a step's grown buffers.
        sizes = [-1] * (3 if position == 0 else 5 if name == "encode" else 4)
        lines.append(f'output {{ name: "{name}.{position}" data_type: TYPE_FP32 dims: {sizes} }}')
    return lines
