# `fedbench tune` wrote this. Run it with `fedbench sweep`.
name: retina-vessels-tuned
root: ../..
question: Which encoder finds retinal vessels, and do two centres gain from joining?
note: Very small encoders under one decoder, trained from scratch for a few hundred steps. The clients are DRIVE (Staal et al., 2004) and CHASE_DB1 (Fraz et al., 2012).
needs:
- {path: data/retina/masks.csv, note: 'Put the folders DRIVE and CHASEDB1 of https://github.com/mipple1986/data in that folder, and run python leaderboards/retina-vessels/prepare.py data/retina'}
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
train: {rounds: 20, local_steps: 10, batch_size: 8, patch: 64, optimizer: adamw, lr: 0.003, weight_decay: 0.05, weight_decay_on: weights, warmup_rounds: 2, clip_norm: 1, augment: flip, eval_every: 20}
overrides:
- when: {architecture: fedconv}
  train: {agc: 0.01}
tune:
  mode: cheap
  ranges:
  - train:
      lr: [0.001, 0.003, 0.01, 0.03]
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
tuned:
  objective: accuracy
  mode: cheap
  seed: 1000
  metric: dice
  entries:
  - cell: {dataset: Retinal vessels, partition: natural, architecture: ResNet, algorithm: FedAvg}
    budget: {trials: 4, rounds: 20, terms: 'lr 0.001 or 0.003 or 0.01 or 0.03, weight_decay fixed'}
    basis: b16091dfc5417a9b
    test_images: 26accf44c9d525ab
    replaces: {train.lr: 0.003}
    train: {lr: 0.01}
  - cell: {dataset: Retinal vessels, partition: natural, architecture: ResNet, algorithm: FedBN}
    budget: {trials: 4, rounds: 20, terms: 'lr 0.001 or 0.003 or 0.01 or 0.03, weight_decay fixed'}
    basis: 7fc56fbc2ebc6a80
    test_images: 26accf44c9d525ab
    replaces: {train.lr: 0.003}
    train: {lr: 0.01}
  - cell: {dataset: Retinal vessels, partition: natural, architecture: ResNet, algorithm: Alone}
    budget: {trials: 4, rounds: 20, terms: 'lr 0.001 or 0.003 or 0.01 or 0.03, weight_decay fixed', per_client_metric: client_dice}
    basis: 3821b5c00c9a66ff
    test_images: 26accf44c9d525ab
    replaces: {train.lr: 0.003}
    train: {lr: 0.01}
  - cell: {dataset: Retinal vessels, partition: natural, architecture: ViT, algorithm: FedAvg}
    budget: {trials: 4, rounds: 20, terms: 'lr 0.001 or 0.003 or 0.01 or 0.03, weight_decay fixed'}
    basis: 25450bbde3b4d10c
    test_images: 26accf44c9d525ab
    replaces: {train.lr: 0.003}
    train: {lr: 0.01}
  - cell: {dataset: Retinal vessels, partition: natural, architecture: ViT, algorithm: FedBN}
    budget: {trials: 4, rounds: 20, terms: 'lr 0.001 or 0.003 or 0.01 or 0.03, weight_decay fixed'}
    basis: 77cea2206375a7a9
    test_images: 26accf44c9d525ab
    replaces: {train.lr: 0.003}
    train: {lr: 0.01}
  - cell: {dataset: Retinal vessels, partition: natural, architecture: ViT, algorithm: Alone}
    budget: {trials: 4, rounds: 20, terms: 'lr 0.001 or 0.003 or 0.01 or 0.03, weight_decay fixed', per_client_metric: client_dice}
    basis: 630b972a1fc3d585
    test_images: 26accf44c9d525ab
    replaces: {train.lr: 0.003}
    train: {lr: 0.01}
  - cell: {dataset: Retinal vessels, partition: natural, architecture: Swin, algorithm: FedAvg}
    budget: {trials: 4, rounds: 20, terms: 'lr 0.001 or 0.003 or 0.01 or 0.03, weight_decay fixed'}
    basis: afdcbf06658f0b15
    test_images: 26accf44c9d525ab
    replaces: {train.lr: 0.003}
    train: {lr: 0.01}
  - cell: {dataset: Retinal vessels, partition: natural, architecture: Swin, algorithm: FedBN}
    budget: {trials: 4, rounds: 20, terms: 'lr 0.001 or 0.003 or 0.01 or 0.03, weight_decay fixed'}
    basis: b2cfbd0ee222ec3b
    test_images: 26accf44c9d525ab
    replaces: {train.lr: 0.003}
    train: {lr: 0.01}
  - cell: {dataset: Retinal vessels, partition: natural, architecture: Swin, algorithm: Alone}
    budget: {trials: 4, rounds: 20, terms: 'lr 0.001 or 0.003 or 0.01 or 0.03, weight_decay fixed', per_client_metric: client_dice}
    basis: d53f922d9fd054b5
    test_images: 26accf44c9d525ab
    replaces: {train.lr: 0.003}
    train: {lr: 0.01}
  - cell: {dataset: Retinal vessels, partition: natural, architecture: ConvNeXt, algorithm: FedAvg}
    budget: {trials: 4, rounds: 20, terms: 'lr 0.001 or 0.003 or 0.01 or 0.03, weight_decay fixed'}
    basis: 9358464ddfc54022
    test_images: 26accf44c9d525ab
    replaces: {train.lr: 0.003}
    train: {lr: 0.03}
  - cell: {dataset: Retinal vessels, partition: natural, architecture: ConvNeXt, algorithm: FedBN}
    budget: {trials: 4, rounds: 20, terms: 'lr 0.001 or 0.003 or 0.01 or 0.03, weight_decay fixed'}
    basis: cf75c25fc65195ad
    test_images: 26accf44c9d525ab
    replaces: {train.lr: 0.003}
    train: {lr: 0.03}
  - cell: {dataset: Retinal vessels, partition: natural, architecture: ConvNeXt, algorithm: Alone}
    budget: {trials: 4, rounds: 20, terms: 'lr 0.001 or 0.003 or 0.01 or 0.03, weight_decay fixed', per_client_metric: client_dice}
    basis: d7e489fd030875c9
    test_images: 26accf44c9d525ab
    replaces: {train.lr: 0.003}
    train: {lr: 0.003}
  - cell: {dataset: Retinal vessels, partition: natural, architecture: FedConv, algorithm: FedAvg}
    budget: {trials: 4, rounds: 20, terms: 'lr 0.001 or 0.003 or 0.01 or 0.03, weight_decay fixed'}
    basis: 7465f5d3034cc0b7
    test_images: 26accf44c9d525ab
    replaces: {train.lr: 0.003}
    train: {lr: 0.01}
  - cell: {dataset: Retinal vessels, partition: natural, architecture: FedConv, algorithm: FedBN}
    budget: {trials: 4, rounds: 20, terms: 'lr 0.001 or 0.003 or 0.01 or 0.03, weight_decay fixed'}
    basis: 9f35ba1acd008788
    test_images: 26accf44c9d525ab
    replaces: {train.lr: 0.003}
    train: {lr: 0.01}
  - cell: {dataset: Retinal vessels, partition: natural, architecture: FedConv, algorithm: Alone}
    budget: {trials: 4, rounds: 20, terms: 'lr 0.001 or 0.003 or 0.01 or 0.03, weight_decay fixed', per_client_metric: client_dice}
    basis: ed21100053348e51
    test_images: 26accf44c9d525ab
    replaces: {train.lr: 0.003}
    train: {lr: 0.01}
