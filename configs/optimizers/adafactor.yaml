# Adafactor without momentum. Its rate is a share of each unit's RMS.
extends: base.yaml

optimizer:
  name: adafactor
  lr: 0.1
  weight_decay: 0.1
