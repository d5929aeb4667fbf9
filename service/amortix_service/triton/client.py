"""Models whose graphs run on a Triton server. Batches, the cache and all else stay here."""

from __future__ import annotations

import asyncio
import logging
import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from amortix.spec.cards import Card
from amortix.spec.errors import InvalidInput, Unavailable
from amortix.spec.extras import require
from amortix_model.arrays.passes import HostGraphs
from amortix_model.encoding.layout import Tokens
from amortix_model.inference.model import Model
from amortix_model.loading import is_imported, load_model, load_runner
from amortix_model.store import Weights
from amortix_service.engine.dependencies import Dependency
from amortix_service.triton.repository import triton_name

TIMEOUT_SECONDS = 5.0

log = logging.getLogger(__name__)


class Triton:
    """Once a call finds it down, passes fail at once until the dependency's probe finds it up again."""

    def __init__(self, url: str) -> None:
        self._http = require("tritonclient.http", "triton")
        try:
            parts = urlsplit(url if "://" in url else f"http://{url}")
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or parts.username:
                raise ValueError
        except ValueError:
            raise InvalidInput("give Triton's HTTP address, such as http://127.0.0.1:8100", "triton") from None
        self._address = parts.netloc + parts.path.rstrip("/")
        self._secure = parts.scheme == "https"
        # tritonclient runs on gevent, whose connections belong to one thread.
        self._threads = threading.local()
        self._prober = ThreadPoolExecutor(1, "amortix-triton")
        self.dependency = Dependency("Triton", True, "try again shortly", self._probe)

    def load_model(self, card: Card, weights: Weights) -> Model:
        if is_imported(card):
            log.info("%s has no graphs for Triton, and runs in this process", card.reference)
            return load_model(card, weights)
        graphs = TritonGraphs(self, triton_name(card, weights), card.reference)
        model = load_model(card, weights, runner=load_runner(card, weights, graphs=graphs))
        model.foresees = False
        return model

    def infer(self, model: str, inputs: Mapping[str, Tokens]) -> dict[str, Tokens]:
        """Raises LookupError, with Triton's words, if it answers that it cannot."""
        if not self.dependency.up:
            raise self.dependency.outage()
        tensors = [
            self._http.InferInput(name, list(array.shape), "FP32").set_data_from_numpy(array)
            for name, array in inputs.items()
        ]
        result = self._call("infer", model, tensors)
        return {tensor["name"]: result.as_numpy(tensor["name"]) for tensor in result.get_response()["outputs"]}

    async def _probe(self) -> None:
        # Live, not ready: Triton is unready if any one of its models is, and the others can still answer.
        if not await asyncio.get_running_loop().run_in_executor(self._prober, self._is_live):
            raise self.dependency.failed(ConnectionError())
        self.dependency.worked()

    def _is_live(self) -> bool:
        """Asked twice, as a gateway's 502 reads as a no."""
        return any(self._call("is_server_live") for _ in range(2))

    def _call(self, method: str, *arguments: object, again: bool = True) -> Any:
        """Every call is safe to repeat: the graphs keep no state."""
        if not hasattr(self._threads, "client"):
            self._threads.client = self._http.InferenceServerClient(
                self._address, connection_timeout=TIMEOUT_SECONDS, network_timeout=TIMEOUT_SECONDS, ssl=self._secure
            )
        try:
            return getattr(self._threads.client, method)(*arguments)
        except Exception as error:  # gevent, its HTTP parser and the socket each have errors of their own.
            if isinstance(error, self._http.InferenceServerException) and not _from_gateway(error):
                raise LookupError(error.message()) from None
            self._threads.__dict__.pop("client").close()
            if again and not isinstance(error, TimeoutError):  # A new connection may reach a live replica.
                return self._call(method, *arguments, again=False)
            raise self.dependency.failed(error) from None


def _from_gateway(error: Any) -> bool:
    """Triton's own 503 is about one model, and is JSON. tritonclient keeps any other body as the details."""
    foreign = error.debug_details() is not None or "empty response" in str(error.message())
    return error.status() in ("502", "504") or (error.status() == "503" and foreign)


@dataclass(frozen=True)
class TritonGraphs(HostGraphs):
    triton: Triton
    name: str
    reference: str

    def run(self, name: str, inputs: Mapping[str, Tokens]) -> list[Tokens]:
        try:
            outputs = self.triton.infer(self.name, {f"{name}.{key}": array for key, array in inputs.items()})
            if not outputs or not all(array is not None and array.size for array in outputs.values()):
                raise ValueError("its tensors are empty, as when its NumPy is newer than it supports")
        except (LookupError, ValueError) as error:
            raise Unavailable(
                f"Triton does not run {self.reference} ({str(error)[:200]}); check that "
                f"`amortix export triton --model {self.reference}` was run for its repository",
                code="triton_refused",
            ) from None
        return [outputs[f"{name}.{position}"] for position in range(len(outputs))]
