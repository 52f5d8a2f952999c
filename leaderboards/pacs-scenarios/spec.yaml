# The planned reading: the table `scenarios`, by accuracy, and the table `time` of the first two.
question: Does the best choice change with stragglers, or under attack?
note: >-
  Heads on frozen backbones, trained on half of PACS (Li et al., 2017), which is divided among 20
  artificial clients. Their speeds and attacks are simulated.
needs:
  - path: data/pacs
    note: >-
      Put the four folders in PACS/ of https://github.com/MachineLearning2020/Homework3-PACS there.
datasets:
  - name: folder # These are the images of the study pacs, so the two share their cached features.
    label: PACS
    path: data/pacs
    by_client: true
    ignore: ["*[02468].jpg", "*[02468].png"]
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
  - {label: flipped labels, attack: {name: label-flip, share: 0.2}}
  - {label: flipped updates, attack: {name: sign-flip, share: 0.2, scale: 5}}
seeds: 0-4
metric: accuracy
target: 0.8
train:
  rounds: 20
  batch_size: 64
  optimizer: sgd
  lr: 0.1
  momentum: 0
tune:
  trials: 5
  ranges:
    - train: {lr: [0.03, 0.1, 0.3, 1, 3], weight_decay: null}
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
