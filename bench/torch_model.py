"""lathe's transformer in PyTorch, built from the `model` section of a run's resolved config.yaml."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

Section = Mapping[str, Any]


def make_norm(config: Section, width: int) -> nn.Module:
    eps = float(config["norm_eps"])
    return nn.LayerNorm(width, eps, bias=config["bias"]) if config["norm"] == "layer" else nn.RMSNorm(width, eps)


def rotary_angles(config: Section, seq_len: int) -> Tensor:
    """[2, T, D/2]: cosines, then sines."""
    frequencies = float(config["rope_theta"]) ** -(torch.arange(0, config["head_dim"], 2) / config["head_dim"])
    phases = torch.outer(torch.arange(seq_len), frequencies)
    return torch.stack((phases.cos(), phases.sin()))


def rotate(x: Tensor, angles: Tensor) -> Tensor:
    """Rotary positions on x [B, H, T, D], pairing element i with i + D/2."""
    cos, sin = angles.to(x.dtype)
    lower, upper = x.chunk(2, dim=-1)
    return torch.cat((lower * cos - upper * sin, upper * cos + lower * sin), dim=-1)


class Mlp(nn.Module):
    def __init__(self, config: Section) -> None:
        super().__init__()
        dim, hidden, bias = config["dim"], config["hidden"], config["bias"]
        self.up_rows = [hidden] * (2 if config["activation"] == "swiglu" else 1)
        self.up = nn.Linear(dim, sum(self.up_rows), bias)
        self.down = nn.Linear(hidden, dim, bias)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor | float]:
        """The output, and no auxiliary loss."""
        if len(self.up_rows) == 1:
            return self.down(functional.gelu(self.up(x), approximate="tanh")), 0.0
        gate, up = self.up(x).chunk(2, dim=-1)
        return self.down(functional.silu(gate) * up), 0.0

    def matrices(self) -> list[tuple[Tensor, list[int]]]:
        return [(self.up.weight, self.up_rows), (self.down.weight, [self.down.out_features])]


class MixtureOfExperts(nn.Module):
    """Mixtral's layer, made quick: the tokens are sorted once, and each expert takes consecutive rows."""

    def __init__(self, config: Section) -> None:
        super().__init__()
        self.moe = moe = config["moe"]
        plain = {"scores": "softmax", "renormalize": True, "routed_scale": 1, "aux_scope": "sequence"}
        for key, value in {**plain, "shared_experts": 0, "dense_layers": 0, "bias_rate": 0}.items():
            if moe[key] != value:
                raise ValueError(f"model.moe.{key}: the PyTorch peer has only {value}")
        self.router = nn.Linear(config["dim"], moe["experts"], bias=False)
        self.experts = nn.ModuleList(Mlp({**config, "bias": False}) for _ in range(moe["experts"]))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor | float]:
        """The output, and this layer's weighted auxiliary losses."""
        experts, top_k = self.moe["experts"], self.moe["top_k"]
        logits = self.router(x).float()
        scores = logits.softmax(dim=-1)
        gates, chosen = scores.topk(top_k, dim=-1)
        gates = gates / gates.sum(dim=-1, keepdim=True)
        counts = functional.one_hot(chosen.flatten(1), experts).sum(dim=1)

        order = chosen.flatten().argsort(stable=True)
        tokens = order // top_k
        runs = x.flatten(0, 1).index_select(0, tokens).split(counts.sum(dim=0).tolist())
        rows = torch.cat([expert(run)[0] for expert, run in zip(self.experts, runs, strict=True)])
        weighted = (rows * gates.flatten()[order, None]).to(x.dtype)
        y = torch.zeros_like(x).flatten(0, 1).index_add(0, tokens, weighted).view_as(x)

        balance = experts * (counts / x.size(1) * scores.mean(dim=1)).sum(dim=-1).mean()
        z = logits.logsumexp(dim=-1).square().mean()
        return y, float(self.moe["aux_loss"]) * balance + float(self.moe["z_loss"]) * z

    def matrices(self) -> list[tuple[Tensor, list[int]]]:
        of_experts = [matrix for expert in self.experts for matrix in expert.matrices()]
        return [(self.router.weight, [self.router.out_features]), *of_experts]


class Block(nn.Module):
    def __init__(self, config: Section) -> None:
        super().__init__()
        dim, bias = config["dim"], config["bias"]
        self.head_dim = config["head_dim"]
        self.qkv_rows = [config[key] * self.head_dim for key in ("heads", "kv_heads", "kv_heads")]

        self.attention_norm = make_norm(config, dim)
        self.qkv = nn.Linear(dim, sum(self.qkv_rows), bias)
        self.query_norm, self.key_norm = (
            nn.RMSNorm(self.head_dim, float(config["norm_eps"])) if config["qk_norm"] else nn.Identity() for _ in "qk"
        )
        self.attention_out = nn.Linear(self.qkv_rows[0], dim, bias)
        self.mlp_norm = make_norm(config, dim)
        self.mlp = MixtureOfExperts(config) if config.get("moe") else Mlp(config)

    def forward(self, x: Tensor, angles: Tensor | None) -> tuple[Tensor, Tensor | float]:
        x = x + self.attention(self.attention_norm(x), angles)
        y, auxiliary = self.mlp(self.mlp_norm(x))
        return x + y, auxiliary

    def attention(self, x: Tensor, angles: Tensor | None) -> Tensor:
        parts = self.qkv(x).split(self.qkv_rows, dim=-1)
        q, k, v = (part.unflatten(-1, (-1, self.head_dim)).transpose(1, 2) for part in parts)
        q, k = self.query_norm(q), self.key_norm(k)
        if angles is not None:
            q, k = rotate(q, angles), rotate(k, angles)
        y = functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=q.size(1) != k.size(1))
        return self.attention_out(y.transpose(1, 2).flatten(2))

    def matrices(self) -> list[tuple[Tensor, list[int]]]:
        """Each weight, with the row counts of the logical matrices that are stored in it."""
        out = self.attention_out
        return [(self.qkv.weight, self.qkv_rows), (out.weight, [out.out_features]), *self.mlp.matrices()]


class Transformer(nn.Module):
    def __init__(self, config: Section, seq_len: int) -> None:
        super().__init__()
        if config.get("rope_scaling"):
            raise ValueError("model.rope_scaling: the PyTorch peer has none")
        dim, rotary = config["dim"], config["positions"] == "rotary"
        self.embedding = nn.Embedding(config["vocab_size"], dim)
        self.positions = None if rotary else nn.Embedding(config["max_seq_len"], dim)
        self.blocks = nn.ModuleList(Block(config) for _ in range(config["layers"]))
        self.final_norm = make_norm(config, dim)
        self.head = nn.Linear(dim, config["vocab_size"], bias=False)
        if config["tie_embeddings"]:
            self.head.weight = self.embedding.weight

        self.register_buffer("angles", rotary_angles(config, seq_len) if rotary else None)
        self.initialise(config)

    def initialise(self, config: Section) -> None:
        std = float(config["init_std"])
        residual_std = std / math.sqrt(2 * config["layers"]) if config["scale_residual_init"] else std
        for name, parameter in self.named_parameters():
            if name.endswith("bias"):
                nn.init.zeros_(parameter)
            elif parameter.dim() == 2:
                into_residual = name.endswith(("attention_out.weight", "down.weight"))
                nn.init.normal_(parameter, std=residual_std if into_residual else std)

    def forward(self, samples: Tensor) -> Tensor:
        """The mean cross-entropy of predicting each token of samples [B, T + 1] from those before it.

        Where gradients are on, the MoE layers' auxiliary losses are added.
        """
        x = self.embedding(samples[:, :-1])
        if self.positions is not None:
            x = x + self.positions.weight[: x.size(1)]
        auxiliary = 0.0
        for block in self.blocks:
            x, of_block = block(x, self.angles)
            auxiliary = auxiliary + of_block / len(self.blocks)
        logits = self.head(self.final_norm(x))
        loss = functional.cross_entropy(logits.flatten(0, 1), samples[:, 1:].flatten())
        return loss + auxiliary if torch.is_grad_enabled() else loss
