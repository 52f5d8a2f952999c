# What a bare `fedbench sweep` runs. Copy it to start a study of your own.
name: demo
question: Each of five clients has only two of the ten digits. Does any algorithm beat FedAvg?
note: >-
  This is a demonstration, not evidence: tiny models on 8x8 digits say nothing about real data.
datasets:
  - {name: digits, partition: split-3}
# An option that is written here is not tuned, so the few trials all go to the learning rate.
architectures:
  - {name: linear, label: Linear}
  - {name: mlp, label: MLP, width: 64}
algorithms:
  - {name: fedavg, label: FedAvg}
  - {name: fedprox, label: FedProx, mu: 0.1}
  - {name: scaffold, label: SCAFFOLD, server_lr: 1}
  - {name: share, label: Share}
seeds: [0, 1, 2, 3, 4]
target: 0.8
train:
  rounds: 15
  optimizer: sgd
  lr: 0.1 # This is only the first trial.
  momentum: 0 # SCAFFOLD needs plain SGD, so every entry gets it.
  weight_decay: 0
  schedule: constant
# For a real study, write only `tune: {trials: 20}`. This range suits these models under SGD.
tune:
  trials: 5
  ranges:
    - train: {lr: {low: 0.03, high: 1, log: true}}
# A claim names entries. If you remove one of these algorithms, remove its claim too.
claims:
  - {claim: Sharing 5% of the images beats FedAvg, ahead: share, behind: fedavg}
  - {claim: FedProx beats FedAvg, ahead: fedprox, behind: fedavg}
