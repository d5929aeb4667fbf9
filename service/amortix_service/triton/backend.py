"""An Amortix model in Triton's Python backend. `amortix export triton` copies this file beside the graphs.

It runs in Triton's own Python, which needs NumPy and onnxruntime but not Amortix.
A tensor is named `graph.name`, so a request's inputs say which graph it is for.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import onnxruntime
import triton_python_backend_utils as triton


class TritonPythonModel:
    def initialize(self, settings: dict[str, str]) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.enable_mem_pattern = False  # One is kept for each shape of input, and there is no end to the shapes.
        providers: list[Any] = ["CPUExecutionProvider"]
        if settings["model_instance_kind"] == "GPU":
            providers.insert(0, ("CUDAExecutionProvider", {"device_id": settings["model_instance_device_id"]}))
        self._sessions = {
            path.stem: onnxruntime.InferenceSession(path.read_bytes(), options, providers=providers)
            for path in Path(__file__).parent.glob("*.onnx")
        }

    def execute(self, requests: list[Any]) -> list[Any]:
        return [self._answer(request.inputs()) for request in requests]

    def _answer(self, tensors: list[Any]) -> Any:
        try:
            graph = tensors[0].name().partition(".")[0]
            session = self._sessions[graph]
            arrays = session.run(None, {tensor.name().partition(".")[2]: tensor.as_numpy() for tensor in tensors})
        except Exception as error:
            return triton.InferenceResponse(error=triton.TritonError(str(error)))
        names = [f"{graph}.{position}" for position in range(len(arrays))]
        return triton.InferenceResponse(list(map(triton.Tensor, names, arrays)))
