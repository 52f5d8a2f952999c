# `fedbench tune` wrote this. Run it with `fedbench sweep`.
name: pacs-scenarios-tuned
root: ../..
question: Does the best choice change with stragglers, or under attack?
note: Heads on frozen backbones, trained on half of PACS (Li et al., 2017), which is divided among 20 artificial clients. Their speeds and attacks are simulated.
needs:
- {path: data/pacs, note: 'Put the four folders in PACS/ of https://github.com/MachineLearning2020/Homework3-PACS there.'}
datasets:
- name: folder
  label: PACS
  path: data/pacs
  by_client: true
  ignore: ['*[02468].jpg', '*[02468].png']
  partition: {name: dirichlet, label: 20 clients, clients: 20, by: client, alpha: 5}
architectures:
- {name: timm, label: ResNet-18, model: resnet18.a1_in1k, trainable: head}
- {name: convnext, label: ConvNeXt-T, pretrained: true, trainable: head}
- {name: transformers, label: DINOv2-S, model: facebook/dinov2-small, trainable: head}
algorithms:
- {name: fedavg, label: FedAvg}
- {name: fedbuff, label: FedBuff, buffer: 5, server_lr: 1, staleness_power: 0.5}
- {name: median, label: Median}
- {name: geometric-median, label: Geometric median}
scenarios:
- {label: equal, speed: 100}
- {label: stragglers, speed: 100, speed_spread: 10, dropout: 0.1}
- label: flipped labels
  attack: {name: label-flip, share: 0.2}
- label: flipped updates
  attack: {name: sign-flip, share: 0.2, scale: 5}
seeds: 0-4
metric: accuracy
target: 0.8
train: {rounds: 20, batch_size: 64, optimizer: sgd, lr: 0.1, momentum: 0}
tune:
  ranges:
  - train:
      lr: [0.03, 0.1, 0.3, 1, 3]
      weight_decay: null
claims:
- claim: With stragglers, FedBuff reaches the target sooner than FedAvg
  source: Nguyen et al., 2022, arXiv:2106.06639
  measure: time
  among: [stragglers]
  ahead: [FedBuff]
  behind: [FedAvg]
- claim: When clients flip their labels, the robust rules beat FedAvg
  source: our expectation
  among: [flipped labels]
  ahead: [Median, Geometric median]
  behind: [FedAvg]
- claim: When clients flip their updates, the robust rules beat FedAvg
  source: our expectation
  among: [flipped updates]
  ahead: [Median, Geometric median]
  behind: [FedAvg]
- claim: With honest and equal clients, the robust rules lose under 1 point to FedAvg
  source: our expectation
  among: [equal]
  ahead: [Median, Geometric median]
  behind: [FedAvg]
  allowance: 0.01
- claim: With the geometric median, DINOv2 is the best backbone in every scenario
  source: our expectation
  among: [Geometric median]
  ahead: [DINOv2-S]
  behind: [ResNet-18, ConvNeXt-T]
tuned:
  objective: accuracy
  mode: full
  seed: 1000
  metric: accuracy
  entries:
  - cell: {dataset: PACS, partition: 20 clients, architecture: 'ResNet-18, pretrained a1_in1k', algorithm: FedAvg, scenario: equal}
    budget: {trials: 5, rounds: 20, terms: 'lr 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 4f63e511c9ebc9ee
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 3.0}
  - cell: {dataset: PACS, partition: 20 clients, architecture: 'ResNet-18, pretrained a1_in1k', algorithm: FedBuff, scenario: equal}
    budget: {trials: 5, rounds: 20, terms: 'lr 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: ee5687cf7d1dfe1d
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 3.0}
  - cell: {dataset: PACS, partition: 20 clients, architecture: 'ResNet-18, pretrained a1_in1k', algorithm: Median, scenario: equal}
    budget: {trials: 5, rounds: 20, terms: 'lr 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 845c9d18e4573a2d
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 1.0}
  - cell: {dataset: PACS, partition: 20 clients, architecture: 'ResNet-18, pretrained a1_in1k', algorithm: Geometric median, scenario: equal}
    budget: {trials: 5, rounds: 20, terms: 'lr 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 3ff593ad62a61026
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 3.0}
  - cell: {dataset: PACS, partition: 20 clients, architecture: 'ConvNeXt-T, pretrained fb_in1k', algorithm: FedAvg, scenario: equal}
    budget: {trials: 5, rounds: 20, terms: 'lr 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 94b56217e2dc079d
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 1.0}
  - cell: {dataset: PACS, partition: 20 clients, architecture: 'ConvNeXt-T, pretrained fb_in1k', algorithm: FedBuff, scenario: equal}
    budget: {trials: 5, rounds: 20, terms: 'lr 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: c31bf2843fdb6ca6
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 1.0}
  - cell: {dataset: PACS, partition: 20 clients, architecture: 'ConvNeXt-T, pretrained fb_in1k', algorithm: Median, scenario: equal}
    budget: {trials: 5, rounds: 20, terms: 'lr 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 864394d4bfd972fd
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 3.0}
  - cell: {dataset: PACS, partition: 20 clients, architecture: 'ConvNeXt-T, pretrained fb_in1k', algorithm: Geometric median, scenario: equal}
    budget: {trials: 5, rounds: 20, terms: 'lr 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 0804e550a8b9b17c
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 1.0}
  - cell: {dataset: PACS, partition: 20 clients, architecture: 'DINOv2-S, pretrained facebook/dinov2-small', algorithm: FedAvg, scenario: equal}
    budget: {trials: 5, rounds: 20, terms: 'lr 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 47b674e59b2dac0b
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 1.0}
  - cell: {dataset: PACS, partition: 20 clients, architecture: 'DINOv2-S, pretrained facebook/dinov2-small', algorithm: FedBuff, scenario: equal}
    budget: {trials: 5, rounds: 20, terms: 'lr 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 2996b4a535f9bb80
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 1.0}
  - cell: {dataset: PACS, partition: 20 clients, architecture: 'DINOv2-S, pretrained facebook/dinov2-small', algorithm: Median, scenario: equal}
    budget: {trials: 5, rounds: 20, terms: 'lr 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 339441c9bd3807ae
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 0.1}
  - cell: {dataset: PACS, partition: 20 clients, architecture: 'DINOv2-S, pretrained facebook/dinov2-small', algorithm: Geometric median, scenario: equal}
    budget: {trials: 5, rounds: 20, terms: 'lr 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 9dcb3d9151600e55
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 0.1}
  - cell: {dataset: PACS, partition: 20 clients, architecture: 'ResNet-18, pretrained a1_in1k', algorithm: FedAvg, scenario: stragglers}
    budget: {trials: 5, rounds: 20, terms: 'lr 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 3f02237f867051cc
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 3.0}
  - cell: {dataset: PACS, partition: 20 clients, architecture: 'ResNet-18, pretrained a1_in1k', algorithm: FedBuff, scenario: stragglers}
    budget: {trials: 5, rounds: 20, terms: 'lr 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: fb440da4f0d6be51
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 3.0}
  - cell: {dataset: PACS, partition: 20 clients, architecture: 'ResNet-18, pretrained a1_in1k', algorithm: Median, scenario: stragglers}
    budget: {trials: 5, rounds: 20, terms: 'lr 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 0c53b41573d30e9c
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 1.0}
  - cell: {dataset: PACS, partition: 20 clients, architecture: 'ResNet-18, pretrained a1_in1k', algorithm: Geometric median, scenario: stragglers}
    budget: {trials: 5, rounds: 20, terms: 'lr 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 051119d46da10ed0
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 3.0}
  - cell: {dataset: PACS, partition: 20 clients, architecture: 'ConvNeXt-T, pretrained fb_in1k', algorithm: FedAvg, scenario: stragglers}
    budget: {trials: 5, rounds: 20, terms: 'lr 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: e8bf8b5624d29354
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 1.0}
  - cell: {dataset: PACS, partition: 20 clients, architecture: 'ConvNeXt-T, pretrained fb_in1k', algorithm: FedBuff, scenario: stragglers}
    budget: {trials: 5, rounds: 20, terms: 'lr 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 4058bcc5d4bb21fe
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 1.0}
  - cell: {dataset: PACS, partition: 20 clients, architecture: 'ConvNeXt-T, pretrained fb_in1k', algorithm: Median, scenario: stragglers}
    budget: {trials: 5, rounds: 20, terms: 'lr 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 14a9089f148694b6
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 3.0}
  - cell: {dataset: PACS, partition: 20 clients, architecture: 'ConvNeXt-T, pretrained fb_in1k', algorithm: Geometric median, scenario: stragglers}
    budget: {trials: 5, rounds: 20, terms: 'lr 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: fc7d6ec1101d9dc4
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 1.0}
  - cell: {dataset: PACS, partition: 20 clients, architecture: 'DINOv2-S, pretrained facebook/dinov2-small', algorithm: FedAvg, scenario: stragglers}
    budget: {trials: 5, rounds: 20, terms: 'lr 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 789ecb8d2a836265
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 1.0}
  - cell: {dataset: PACS, partition: 20 clients, architecture: 'DINOv2-S, pretrained facebook/dinov2-small', algorithm: FedBuff, scenario: stragglers}
    budget: {trials: 5, rounds: 20, terms: 'lr 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 4f06a3fa090a7a75
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 0.3}
  - cell: {dataset: PACS, partition: 20 clients, architecture: 'DINOv2-S, pretrained facebook/dinov2-small', algorithm: Median, scenario: stragglers}
    budget: {trials: 5, rounds: 20, terms: 'lr 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: d64b275beb52eb87
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 1.0}
  - cell: {dataset: PACS, partition: 20 clients, architecture: 'DINOv2-S, pretrained facebook/dinov2-small', algorithm: Geometric median, scenario: stragglers}
    budget: {trials: 5, rounds: 20, terms: 'lr 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 793ade4a59502eab
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 0.1}
  - cell: {dataset: PACS, partition: 20 clients, architecture: 'ResNet-18, pretrained a1_in1k', algorithm: FedAvg, scenario: flipped labels}
    budget: {trials: 5, rounds: 20, terms: 'lr 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 7291462373b02c1a
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 3.0}
  - cell: {dataset: PACS, partition: 20 clients, architecture: 'ResNet-18, pretrained a1_in1k', algorithm: FedBuff, scenario: flipped labels}
    budget: {trials: 5, rounds: 20, terms: 'lr 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: a1d1f5163a64c2cb
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 1.0}
  - cell: {dataset: PACS, partition: 20 clients, architecture: 'ResNet-18, pretrained a1_in1k', algorithm: Median, scenario: flipped labels}
    budget: {trials: 5, rounds: 20, terms: 'lr 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 80c0dde7d4a3e04c
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 3.0}
  - cell: {dataset: PACS, partition: 20 clients, architecture: 'ResNet-18, pretrained a1_in1k', algorithm: Geometric median, scenario: flipped labels}
    budget: {trials: 5, rounds: 20, terms: 'lr 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 91fc23838bfc5fd1
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 3.0}
  - cell: {dataset: PACS, partition: 20 clients, architecture: 'ConvNeXt-T, pretrained fb_in1k', algorithm: FedAvg, scenario: flipped labels}
    budget: {trials: 5, rounds: 20, terms: 'lr 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 5fbd976e5e69052f
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 1.0}
  - cell: {dataset: PACS, partition: 20 clients, architecture: 'ConvNeXt-T, pretrained fb_in1k', algorithm: FedBuff, scenario: flipped labels}
    budget: {trials: 5, rounds: 20, terms: 'lr 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 8305a5d268e89c52
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 0.3}
  - cell: {dataset: PACS, partition: 20 clients, architecture: 'ConvNeXt-T, pretrained fb_in1k', algorithm: Median, scenario: flipped labels}
    budget: {trials: 5, rounds: 20, terms: 'lr 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 94295f5fb0a3f0e5
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 3.0}
  - cell: {dataset: PACS, partition: 20 clients, architecture: 'ConvNeXt-T, pretrained fb_in1k', algorithm: Geometric median, scenario: flipped labels}
    budget: {trials: 5, rounds: 20, terms: 'lr 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 1bf19b84a9f18a76
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 3.0}
  - cell: {dataset: PACS, partition: 20 clients, architecture: 'DINOv2-S, pretrained facebook/dinov2-small', algorithm: FedAvg, scenario: flipped labels}
    budget: {trials: 5, rounds: 20, terms: 'lr 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: c23acb080a721038
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 0.03}
  - cell: {dataset: PACS, partition: 20 clients, architecture: 'DINOv2-S, pretrained facebook/dinov2-small', algorithm: FedBuff, scenario: flipped labels}
    budget: {trials: 5, rounds: 20, terms: 'lr 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: fca678e8f338f1c9
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 0.03}
  - cell: {dataset: PACS, partition: 20 clients, architecture: 'DINOv2-S, pretrained facebook/dinov2-small', algorithm: Median, scenario: flipped labels}
    budget: {trials: 5, rounds: 20, terms: 'lr 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 5ee0f3f9b876851a
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 0.1}
  - cell: {dataset: PACS, partition: 20 clients, architecture: 'DINOv2-S, pretrained facebook/dinov2-small', algorithm: Geometric median, scenario: flipped labels}
    budget: {trials: 5, rounds: 20, terms: 'lr 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 91c83d8a16af89c9
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 0.1}
  - cell: {dataset: PACS, partition: 20 clients, architecture: 'ResNet-18, pretrained a1_in1k', algorithm: FedAvg, scenario: flipped updates}
    budget: {trials: 5, rounds: 20, terms: 'lr 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 9096ff9839714048
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 0.3}
  - cell: {dataset: PACS, partition: 20 clients, architecture: 'ResNet-18, pretrained a1_in1k', algorithm: FedBuff, scenario: flipped updates}
    budget: {trials: 5, rounds: 20, terms: 'lr 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 4bb0c82f84ff4a6d
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 0.1}
  - cell: {dataset: PACS, partition: 20 clients, architecture: 'ResNet-18, pretrained a1_in1k', algorithm: Median, scenario: flipped updates}
    budget: {trials: 5, rounds: 20, terms: 'lr 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 2134e5e08c428215
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 3.0}
  - cell: {dataset: PACS, partition: 20 clients, architecture: 'ResNet-18, pretrained a1_in1k', algorithm: Geometric median, scenario: flipped updates}
    budget: {trials: 5, rounds: 20, terms: 'lr 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 2df71a0ff90f17bd
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 3.0}
  - cell: {dataset: PACS, partition: 20 clients, architecture: 'ConvNeXt-T, pretrained fb_in1k', algorithm: FedAvg, scenario: flipped updates}
    budget: {trials: 5, rounds: 20, terms: 'lr 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 1c83dc4920e8eb5b
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 0.3}
  - cell: {dataset: PACS, partition: 20 clients, architecture: 'ConvNeXt-T, pretrained fb_in1k', algorithm: FedBuff, scenario: flipped updates}
    budget: {trials: 5, rounds: 20, terms: 'lr 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: ef85ed9f29925040
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 0.03}
  - cell: {dataset: PACS, partition: 20 clients, architecture: 'ConvNeXt-T, pretrained fb_in1k', algorithm: Median, scenario: flipped updates}
    budget: {trials: 5, rounds: 20, terms: 'lr 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 6e5db47bfe1f60bc
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 3.0}
  - cell: {dataset: PACS, partition: 20 clients, architecture: 'ConvNeXt-T, pretrained fb_in1k', algorithm: Geometric median, scenario: flipped updates}
    budget: {trials: 5, rounds: 20, terms: 'lr 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 931a356c9ff73461
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 3.0}
  - cell: {dataset: PACS, partition: 20 clients, architecture: 'DINOv2-S, pretrained facebook/dinov2-small', algorithm: FedAvg, scenario: flipped updates}
    budget: {trials: 5, rounds: 20, terms: 'lr 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: de7222a25ce6c089
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 0.03}
  - cell: {dataset: PACS, partition: 20 clients, architecture: 'DINOv2-S, pretrained facebook/dinov2-small', algorithm: FedBuff, scenario: flipped updates}
    budget: {trials: 5, rounds: 20, terms: 'lr 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 81aa1de33d650d0e
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 1.0}
  - cell: {dataset: PACS, partition: 20 clients, architecture: 'DINOv2-S, pretrained facebook/dinov2-small', algorithm: Median, scenario: flipped updates}
    budget: {trials: 5, rounds: 20, terms: 'lr 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 84f61254fa4be7b3
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 0.03}
  - cell: {dataset: PACS, partition: 20 clients, architecture: 'DINOv2-S, pretrained facebook/dinov2-small', algorithm: Geometric median, scenario: flipped updates}
    budget: {trials: 5, rounds: 20, terms: 'lr 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: e88edf7747a4c807
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 0.1}
