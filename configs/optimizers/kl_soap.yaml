# KL-SOAP for the matrices inside the blocks, and AdamW for the rest.
extends: base.yaml

optimizer:
  name: kl_soap
  lr: 4e-3
  weight_decay: 0.1
  fallback: {name: adamw, lr: 8e-3, weight_decay: 0.1, beta2: 0.98}
