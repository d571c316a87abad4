# Schedule-free AdamW. Its average of the weights takes the place of a decay of the learning rate.
extends: base.yaml

schedule: {name: constant}

optimizer:
  name: schedule_free
  lr: 8e-3
  weight_decay: 0.1
  beta2: 0.98
