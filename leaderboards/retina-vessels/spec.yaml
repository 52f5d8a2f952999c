# The planned reading: the ranking by Dice, each centre's Dice on its own eyes, and the table
# `joining` for FedAvg.
question: Which encoder finds retinal vessels, and do two centres gain from joining?
note: >-
  Very small encoders under one decoder, trained from scratch for a few hundred steps. The clients are
  DRIVE (Staal et al., 2004) and CHASE_DB1 (Fraz et al., 2012).
needs:
  - path: data/retina/masks.csv
    note: >-
      Put the folders DRIVE and CHASEDB1 of https://github.com/mipple1986/data in that folder, and
      run python leaderboards/retina-vessels/prepare.py data/retina
datasets:
  - {name: segmentation, label: Retinal vessels, path: data/retina/masks.csv, resize: 512}
architectures:
  - {name: resnet, label: ResNet, size: nano}
  - {name: vit, label: ViT, size: nano}
  - {name: swin, label: Swin, size: nano}
  - {name: convnext, label: ConvNeXt, size: nano}
  - {name: fedconv, label: FedConv, size: nano}
algorithms:
  - {name: fedavg, label: FedAvg}
  - {name: fedbn, label: FedBN}
  - {name: local, label: Alone}
seeds: [0, 1, 2]
train:
  rounds: 20
  local_steps: 10
  batch_size: 8
  patch: 64
  optimizer: adamw
  lr: 0.003
  weight_decay: 0.05
  weight_decay_on: weights
  warmup_rounds: 2
  clip_norm: 1
  augment: flip
  eval_every: 20 # An evaluation of whole photographs costs as much as several rounds.
overrides:
  - {when: {architecture: fedconv}, train: {agc: 0.01}} # part of the paper's method
tune:
  trials: 4
  mode: cheap
  ranges:
    - train: {lr: [0.001, 0.003, 0.01, 0.03]}
claims:
  - claim: FedConv is a better encoder than the other four
    source: Xu et al., 2023, Table 5, which is about classification
    among: [FedAvg]
    ahead: [FedConv]
    behind: [ResNet, ViT, Swin, ConvNeXt]
  - claim: On both centres' eyes, FedAvg beats a model that one centre trained alone
    source: our expectation
    ahead: [FedAvg]
    behind: [Alone]
