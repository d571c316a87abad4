# SOAP.
extends: base.yaml

optimizer:
  name: soap
  lr: 8e-3
  weight_decay: 0.1
  beta2: 0.98
