"""The callers of the fault run. They keep every outcome, and check every answer against a model in this process."""

import threading
import time
from collections import Counter, defaultdict
from dataclasses import dataclass

import httpx
import msgspec
import numpy as np

from amortix_service.local import LocalTransport

CONTEXTS = 40
# Between a caller's requests, which leaves the worker some of the machine.
PAUSE_SECONDS = 0.1
ASKED = {
    "predict": {"queries": [{"var": "mu"}, {"var": "y", "at": [0.0]}], "quantiles": [0.05, 0.95]},
    "sample": {"queries": [{"var": "mu"}, {"var": "log_sigma"}], "n": 1, "seed": 1},
}


@dataclass(frozen=True)
class Outcome:
    phase: str
    replica: int
    by_id: bool
    result: str  # ok, an error code, or no_connection
    seconds: float


class Load:
    """Each request goes to either replica, and is never retried. A context is stored once, through either."""

    def __init__(self, urls, models, headers, callers):
        rng = np.random.default_rng(0)
        values = [rng.normal(rng.uniform(-1, 1), 0.5, rng.integers(1, 30)).tolist() for _ in range(CONTEXTS)]
        self.contexts = [[{"var": "y", "value": value} for value in row] for row in values]
        self.urls, self.models, self.headers = urls, models, headers
        self.phase, self.outcomes, self.answers, self.ids = "", [], [], {}
        self._stop = threading.Event()
        self._threads = [threading.Thread(target=self._call, args=(seed,)) for seed in range(callers)]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        for thread in self._threads:
            thread.join()

    def wrong_answers(self, folder):
        """Each is compared with what the version that it names says alone, with no Redis and no faults."""
        wrong = 0
        with httpx.Client(transport=LocalTransport(folder, "cpu"), base_url="http://localhost") as local:
            for (index, route, text), count in Counter(self.answers).items():
                shape, numbers = _split(text)
                body = {"context": self.contexts[index]} | ASKED[route]
                expected = _split(local.post(f"/v1/models/{shape['model']}/{route}", json=body).text)
                wrong += count * (shape != expected[0] or not np.allclose(numbers, expected[1], rtol=1e-3, atol=1e-3))
        return wrong

    def by_phase(self):
        phases = defaultdict(list)
        for outcome in self.outcomes:
            phases[outcome.phase].append(outcome)
        return phases

    def _call(self, seed):
        rng = np.random.default_rng(seed)
        with httpx.Client(headers=self.headers, timeout=30, trust_env=False) as http:
            while not self._stop.wait(PAUSE_SECONDS):
                replica, index, by_id = int(rng.integers(2)), int(rng.integers(CONTEXTS)), rng.random() < 0.5
                model, route = str(rng.choice(self.models)), str(rng.choice(list(ASKED)))
                if by_id and (model, index) not in self.ids:
                    route = "condition"
                stored = by_id and route != "condition"
                body = {"context_id": self.ids[model, index]} if stored else {"context": self.contexts[index]}
                phase, start = self.phase, time.perf_counter()
                try:
                    url = f"{self.urls[replica]}/v1/models/{model}/{route}"
                    response = http.post(url, json=body | ASKED.get(route, {}))
                    result = "ok" if response.is_success else response.json()["error"]["code"]
                except httpx.TransportError:
                    result = "no_connection"
                if result == "ok" and route == "condition":
                    self.ids[model, index] = response.json()["context_id"]
                elif result == "ok":
                    self.answers.append((index, route, response.text))
                # One that spans two phases counts for the fault among them.
                phase = self.phase if phase == "steady" else phase
                self.outcomes.append(Outcome(phase, replica, by_id, result, time.perf_counter() - start))


def _split(text):
    """A reply without its fractions, and those."""
    numbers = []
    return msgspec.json.Decoder(float_hook=lambda number: numbers.append(float(number))).decode(text), numbers
