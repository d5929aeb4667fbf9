"""Tiny random checkpoints in nanoACE's two formats, and its network written again with torch's own modules."""

import json
import math

import numpy as np
import torch
from torch import nn

CFG = {
    "x_dim": 1,
    "d_model": 16,
    "n_heads": 2,
    "n_layers": 2,
    "mlp_hidden": 24,
    "mdn_components": 3,
    "head_hidden": 20,
    "min_scale": 0.001,
}
# nanoACE's variables in its order: a latent's bounds, or how many labels it has.
VARIABLES = {
    "gaussian": {"y": None, "mu": (-1.5, 1.5), "log_sigma": (math.log(0.15), math.log(1.25))},
    "sir": {"y": None, "beta": (0.1, 0.8), "gamma": (0.04, 0.4)},
    "gp1d": {
        "y": None,
        "log_lengthscale": (math.log(0.12), math.log(0.8)),
        "log_outputscale": (math.log(0.25), 0.0),
        "kernel": 4,
    },
    "bo1d": {"y": None, "x_opt": (-1.0, 1.0), "y_opt": (-1.0, 2.0)},
}
WIDTH = CFG["d_model"]


def mlp(inputs, hidden, outputs):
    return nn.Sequential(nn.Linear(inputs, CFG[hidden]), nn.GELU(), nn.Linear(CFG[hidden], outputs))


class Reference(nn.Module):
    def __init__(self, task):
        super().__init__()
        self.names, labels = list(VARIABLES[task]), VARIABLES[task].get("kernel", 1)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            self.unknown = nn.Parameter(torch.randn(WIDTH))
            self.var_embed, self.mode_embed = nn.Embedding(len(self.names), WIDTH), nn.Embedding(3, WIDTH)
            self.x_embed, self.value_embed, self.spread_embed = (mlp(n, "mlp_hidden", WIDTH) for n in (1, 1, 2))
            self.disc_value_embed, self.final_norm = nn.Embedding(labels, WIDTH), nn.LayerNorm(WIDTH)
            self.cont_head = mlp(WIDTH, "head_hidden", 3 * CFG["mdn_components"])
            self.disc_head = mlp(WIDTH, "head_hidden", labels)
            self.blocks = nn.ModuleList(
                nn.ModuleDict(
                    {name: nn.LayerNorm(WIDTH) for name in ("ctx_ln1", "ctx_ln2", "kv_ln", "tgt_ln1", "tgt_ln2")}
                    | {name: nn.MultiheadAttention(WIDTH, CFG["n_heads"]) for name in ("ctx_attn", "cross_attn")}
                    | {name: mlp(WIDTH, "mlp_hidden", WIDTH) for name in ("ctx_mlp", "tgt_mlp")}
                )
                for _ in range(CFG["n_layers"])
            )
            # No two tensors are alike, and half precision holds them exactly.
            for parameter in self.requires_grad_(False).parameters():
                parameter.copy_((parameter + 0.2 * torch.randn_like(parameter)).half())

    def embed(self, name, x=0.0, value=None, prior=None):
        if prior:
            pair = torch.tensor(prior, dtype=torch.float32)
            mode, payload = 1, self.value_embed(pair[:1]) + pair[1] * self.spread_embed(pair)
        elif value is None:
            mode, payload = 2, self.unknown
        elif name == "kernel":
            mode, payload = 0, self.disc_value_embed.weight[value]
        else:
            mode, payload = 0, self.value_embed(torch.tensor([float(value)]))
        located = self.x_embed(torch.tensor([float(x)])) * (name == "y")
        return self.var_embed.weight[self.names.index(name)] + self.mode_embed.weight[mode] + located + payload

    def forward(self, context, name, x=0.0):
        """One query's mixture (weights, means, scales) and label probabilities, on nanoACE's scale."""
        seen, asked = torch.stack([self.embed(**token) for token in context]), self.embed(name, x)[None]
        for block in self.blocks:
            normed = block.ctx_ln1(seen)
            seen = seen + block.ctx_attn(normed, normed, normed)[0]
            seen = seen + block.ctx_mlp(block.ctx_ln2(seen))
            asked = asked + block.cross_attn(block.tgt_ln1(asked), block.kv_ln(seen), block.kv_ln(seen))[0]
            asked = asked + block.tgt_mlp(block.tgt_ln2(asked))
        final = self.final_norm(asked)[0]
        logits, means, scales = self.cont_head(final).double().chunk(3)
        mixture = logits.softmax(0), means, nn.functional.softplus(scales) + CFG["min_scale"]
        return [part.numpy() for part in mixture], self.disc_head(final).softmax(0).numpy()


def write_pt(path, task, **changes):
    torch.save({"cfg": CFG, "seed": 0, "state_dict": Reference(task).state_dict()} | changes, path)
    return path


def write_manifest(folder, task, change=lambda manifest: None):
    arrays = {name: tensor.numpy().astype("<f2") for name, tensor in Reference(task).state_dict().items()}
    offsets = np.cumsum([0] + [array.size for array in arrays.values()]).tolist()
    manifest = {
        "task": "sbi_sir" if task == "sir" else task,
        "cfg": dict(CFG),
        "variables": [
            {"name": name, "cardinality" if name == "kernel" else "bounds": about}
            for name, about in VARIABLES[task].items()
        ],
        "tensors": [
            {"name": name, "shape": array.shape, "offset": offset}
            for (name, array), offset in zip(arrays.items(), offsets, strict=False)
        ],
    }
    change(manifest)
    folder.mkdir(exist_ok=True)
    (folder / "manifest.json").write_text(json.dumps(manifest))
    (folder / "weights.bin").write_bytes(b"".join(array.tobytes() for array in arrays.values()))
    return folder
