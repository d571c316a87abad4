# Scores optimizers by the rule of modded-nanogpt's optimizer track: n runs pass if (3.28 - mean loss) sqrt(n) >= 0.004,
# and the score is the fewest steps that pass. This file has been planned, but never run:
#
#   build/lathe data fetch fineweb10b
#   build/lathe sweep configs/sweeps/nanogpt.yaml --dry-run
#
# To score another rule, copy the arm `soap`. The track allows any optimizer, schedule and initialization, but no other
# data, batch or model. Its tuned Muon scores 3,250, and its record of August 2026 is 2,690.
extends: ../nanogpt.yaml
out: runs/nanogpt-track

sweep:
  target: {loss: 3.28, margin: 0.004}
  tokens: [1_572_864_000, 1_638_400_000, 1_703_936_000, 1_769_472_000]   # 3000, 3125, 3250 and 3375 steps of 524,288
  seeds: [1, 2, 3, 4]            # where there is a search, the first only tunes
  arms:
    muon: {}
    soap:                        # a starting point, which has not been tuned
      schedule.warmup_steps: 100
      optimizer:
        name: soap
        lr: 2e-3
        weight_decay: 0.1
        # Only the blocks' matrices change their rule. The rest keep the track's AdamW, whose rate the groups scale.
        fallback_roles: [embedding, head, norm, bias]
        fallback: {name: adamw, lr: 0.004, weight_decay: 0.001, beta1: 0.8, beta2: 0.95, eps: 1.9073486e-16}
      search:
        optimizer.lr: {factor: 2}
