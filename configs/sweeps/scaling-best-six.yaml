# scaling.yaml, with the other four of the six best rules in cpu-study.yaml. It adds to the same folder, and runs no
# finished trial again. docs/study.md has the results.
extends: scaling.yaml

sweep:
  arms:
    normuon:
      optimizer:
        name: normuon
        lr: 0.032
        weight_decay: 0.1
        fallback: &fallback {name: adamw, lr: 0.016, weight_decay: 0.1, beta2: 0.98}
    kl_shampoo:
      optimizer: {name: kl_shampoo, lr: 0.016, weight_decay: 0.1, beta2: 0.9, fallback: *fallback}
    dion:
      optimizer: {name: dion, lr: 0.032, weight_decay: 0.1, fallback: *fallback}
    scion:
      optimizer: {name: scion, lr: 1e-3, weight_decay: 1}
