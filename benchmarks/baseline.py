"""What speeds are compared with: a network of nanoACE's gp1d size (1.2M weights), used as nanoACE uses it.

It has no cache and no buffer, so every call encodes the context, and a joint draw does so for each value.
Its weights are random. `python -m benchmarks.baseline PORT` serves it, one pass for each request.
"""

import argparse

import torch
from torch import nn

WIDTH, HIDDEN, HEADS, DEPTH = 128, 256, 4, 4


def perceptron(size_in, size_out):
    return nn.Sequential(nn.Linear(size_in, HIDDEN), nn.GELU(), nn.Linear(HIDDEN, size_out))


class Uncached(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedders = nn.ModuleList([perceptron(1, WIDTH) for _ in range(4)])
        self.norms = nn.ModuleList([nn.LayerNorm(WIDTH) for _ in range(5 * DEPTH)])
        self.attention = nn.ModuleList(
            [nn.MultiheadAttention(WIDTH, HEADS, batch_first=True) for _ in range(2 * DEPTH)]
        )
        self.mixers = nn.ModuleList([perceptron(WIDTH, WIDTH) for _ in range(2 * DEPTH)])
        self.output = perceptron(WIDTH, 24)
        self.eval().requires_grad_(False)

    def forward(self, observed, asked):
        seen, wanted = (
            torch.stack([e(side.unsqueeze(-1)) for e in self.embedders]).sum(0) for side in (observed, asked)
        )
        norms, attention, mixers = iter(self.norms), iter(self.attention), iter(self.mixers)
        options = {"key_padding_mask": torch.zeros_like(observed, dtype=torch.bool), "need_weights": False}
        for _ in range(DEPTH):
            normal = next(norms)(seen)
            seen = seen + next(attention)(normal, normal, normal, **options)[0]
            seen = seen + next(mixers)(next(norms)(seen))
            memory = next(norms)(seen)
            wanted = wanted + next(attention)(next(norms)(wanted), memory, memory, **options)[0]
            wanted = wanted + next(mixers)(next(norms)(wanted))
        return self.output(wanted)

    def draw(self, observed, values, n):
        rows = observed.repeat(n, 1)
        for _ in range(values):
            rows = torch.cat([rows, self(rows, rows[:, -1:])[:, :, 0].sin()], 1)
        return rows


if __name__ == "__main__":
    import uvicorn
    from fastapi import FastAPI

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("port", type=int)
    port = parser.parse_args().port
    torch.set_num_threads(1)
    api, uncached = FastAPI(), Uncached()

    @api.post("/v1/models/{name}/predict")
    async def predict(name: str, body: dict):
        sides = [[token["value"] for token in body["context"]]], [[query["x"] for query in body["queries"]]]
        return {"predictions": uncached(*map(torch.tensor, sides))[0].tolist()}

    uvicorn.run(api, port=port, log_level="warning")
