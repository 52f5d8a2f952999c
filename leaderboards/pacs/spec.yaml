# The planned reading: the ranking on the clients' own domains, the table `unseen-client`,
# and the table `joining` for FedAvg and FedAvg-FT. All are by accuracy.
question: Which backbone and algorithm, when the clients' images differ in style?
note: >-
  Half of PACS (Li et al., 2017): photographs, paintings, cartoons and sketches of seven classes.
  Each style is a client. DINOv2 was pre-trained on more data than the other backbones, which saw
  ImageNet-1k.
needs:
  - path: data/pacs
    note: >-
      Put the four folders in PACS/ of https://github.com/MachineLearning2020/Homework3-PACS there.
datasets:
  - &pacs
    name: folder
    label: PACS
    path: data/pacs
    by_client: true
    ignore: ["*[02468].jpg", "*[02468].png"] # The files with odd numbers are half the work.
  - {<<: *pacs, label: PACS unseen, test_client: each}
  - {<<: *pacs, label: PACS at 32 px, resize: 32}
architectures:
  - {name: resnet, label: ResNet-50, pretrained: true, trainable: head}
  - {name: timm, label: ViT-S, model: deit_small_patch16_224.fb_in1k, trainable: head}
  - {name: swin, label: Swin-T, pretrained: true, trainable: head}
  - {name: convnext, label: ConvNeXt-T, pretrained: true, trainable: head}
  - {name: transformers, label: DINOv2-S, model: facebook/dinov2-small, trainable: head}
  - {name: resnet, label: nano ResNet, size: nano}
  - {name: vit, label: nano ViT, size: nano}
  - {name: swin, label: nano Swin, size: nano}
  - {name: convnext, label: nano ConvNeXt, size: nano}
  - {name: fedconv, label: nano FedConv, size: nano}
algorithms:
  - {name: fedavg, label: FedAvg}
  - {name: fedprox, label: FedProx}
  - {name: share, label: Share}
  - {name: yogi, label: Yogi}
  - {name: fedbn, label: FedBN}
  - {name: scaffold, label: SCAFFOLD, server_lr: 1}
  - {name: fed3r, label: Fed3R}
  - {name: finetune, label: FedAvg-FT}
  - {name: local, label: Alone}
  - {name: central, label: Pooled}
exclude:
  - {dataset: PACS at 32 px, architecture: [ResNet-50, ViT-S, Swin-T, ConvNeXt-T, DINOv2-S]}
  - dataset: [PACS, PACS unseen]
    architecture: &nano [nano ResNet, nano ViT, nano Swin, nano ConvNeXt, nano FedConv]
  - {dataset: PACS unseen, algorithm: [FedAvg-FT, Alone]} # An unseen client has no training data.
  - dataset: PACS at 32 px
    algorithm: [FedProx, Share, Yogi, SCAFFOLD, Fed3R, FedAvg-FT, Alone, Pooled]
seeds: [0, 1, 2]
metric: accuracy
train:
  rounds: 20
  batch_size: 64
  optimizer: sgd
  lr: 0.1
  momentum: 0 # SCAFFOLD needs this, and every backbone has the same recipe.
overrides:
  - when: {architecture: *nano}
    train:
      optimizer: adamw
      lr: 0.002
      weight_decay: 0.05
      weight_decay_on: weights
      warmup_rounds: 2
      clip_norm: 1
      augment: flip
      eval_every: 2
  - {when: {architecture: fedconv}, train: {agc: 0.01}} # part of the paper's method
tune:
  trials: 6
  mode: cheap
  ranges:
    - train: {lr: [0.01, 0.03, 0.1, 0.3, 1, 3], weight_decay: null}
    - when: {architecture: *nano}
      train: {lr: [0.0005, 0.001, 0.002, 0.004, 0.008, 0.016]}
claims:
  - claim: Frozen, the Transformers and ConvNeXt beat ResNet
    source: Xu et al., 2023, Table 5, which fine-tunes the whole model under label skew
    among: [PACS, FedAvg]
    ahead: [ViT-S, Swin-T, ConvNeXt-T]
    behind: [ResNet-50]
  - claim: DINOv2 beats the ImageNet-1k backbones
    source: our study cifar10-pretrained
    among: [PACS, FedAvg]
    ahead: [DINOv2-S]
    behind: [ResNet-50, ViT-S, Swin-T, ConvNeXt-T]
  - claim: FedAvg loses under 1 point to each other algorithm for one shared model
    source: our expectation
    among: [PACS]
    ahead: [FedAvg]
    behind: [FedProx, Share, Yogi, SCAFFOLD, Fed3R]
    allowance: 0.01
  - claim: FedAvg loses under 2 points to pooling the data
    source: our expectation
    among: [PACS]
    ahead: [FedAvg]
    behind: [Pooled]
    allowance: 0.02
  - claim: A client does better by fine-tuning FedAvg's head than by training alone
    source: our expectation
    measure: client_accuracy
    ahead: [FedAvg-FT]
    behind: [Alone]
  - claim: Trained whole, FedConv beats the other four
    source: Xu et al., 2023, Table 5, whose models are pre-trained and much larger
    among: [FedAvg]
    ahead: [nano FedConv]
    behind: [nano ResNet, nano ViT, nano Swin, nano ConvNeXt]
  - claim: On the clients' own styles, ResNet does better with FedBN than with FedAvg
    source: Li et al., 2021, arXiv:2102.07623
    measure: client_accuracy
    among: [nano ResNet]
    ahead: [FedBN]
    behind: [FedAvg]
  - claim: On the clients' own styles, FedConv with FedAvg beats ResNet with FedBN
    source: Xu et al., 2023, Table 8
    measure: client_accuracy
    ahead: [nano FedConv + FedAvg]
    behind: [nano ResNet + FedBN]
