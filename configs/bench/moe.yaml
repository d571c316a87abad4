# A Mixtral of 18M parameters, 7M of them active.
extends: small.yaml
out: runs/bench/moe
model: {arch: mixtral, layers: 4, dim: 256, heads: 4, hidden: 256, moe: {experts: 16, top_k: 2}}
