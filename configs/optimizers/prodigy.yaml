# Prodigy. lr only multiplies the learning rate that it finds.
extends: base.yaml

optimizer:
  name: prodigy
  lr: 0.5
  weight_decay: 0.1
  beta2: 0.98
