# What a bare `fedbench sweep` runs. Copy it to start a study of your own.
name: demo
note: >-
  This is a demonstration, not evidence: tiny models, 8x8 digits, a few rounds and no tuning.
datasets:
  - {name: digits, partition: split-2}
architectures:
  - {name: resnet, size: nano}
  - {name: vit, size: nano}
  - {name: swin, size: nano}
  - {name: convnext, size: nano}
  - {name: fedconv, size: nano}
algorithms: [fedavg, fedprox, share, yogi, fedbn]
seeds: [0]
target: 0.8
train:
  rounds: 5
  optimizer: adamw
  lr: 1e-3
  weight_decay: 0.05
  schedule: constant
  clip_norm: 1
