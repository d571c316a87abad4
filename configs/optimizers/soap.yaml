# SOAP. A model this small wants a higher rate than the default.
extends: base.yaml

optimizer:
  name: soap
  lr: 8e-3
  weight_decay: 0.1
  beta2: 0.98
