# `fedbench tune` wrote this. Run it with `fedbench sweep`.
name: pacs-tuned
root: ../..
question: Which backbone and algorithm, when the clients' images differ in style?
note: 'Half of PACS (Li et al., 2017): photographs, paintings, cartoons and sketches of seven classes. Each style is a client. DINOv2 was pre-trained on more data than the other backbones, which saw ImageNet-1k.'
needs:
- {path: data/pacs, note: 'Put the four folders in PACS/ of https://github.com/MachineLearning2020/Homework3-PACS there.'}
datasets:
- name: folder
  label: PACS
  path: data/pacs
  by_client: true
  ignore: ['*[02468].jpg', '*[02468].png']
- name: folder
  label: PACS unseen
  path: data/pacs
  by_client: true
  ignore: ['*[02468].jpg', '*[02468].png']
  test_client: each
- name: folder
  label: PACS at 32 px
  path: data/pacs
  by_client: true
  ignore: ['*[02468].jpg', '*[02468].png']
  resize: 32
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
- dataset: PACS at 32 px
  architecture: [ResNet-50, ViT-S, Swin-T, ConvNeXt-T, DINOv2-S]
- dataset: [PACS, PACS unseen]
  architecture: [nano ResNet, nano ViT, nano Swin, nano ConvNeXt, nano FedConv]
- dataset: PACS unseen
  algorithm: [FedAvg-FT, Alone]
- dataset: PACS at 32 px
  algorithm: [FedProx, Share, Yogi, SCAFFOLD, Fed3R, FedAvg-FT, Alone, Pooled]
seeds: [0, 1, 2]
metric: accuracy
train: {rounds: 20, batch_size: 64, optimizer: sgd, lr: 0.1, momentum: 0}
overrides:
- when:
    architecture: [nano ResNet, nano ViT, nano Swin, nano ConvNeXt, nano FedConv]
  train: {optimizer: adamw, lr: 0.002, weight_decay: 0.05, weight_decay_on: weights, warmup_rounds: 2, clip_norm: 1, augment: flip, eval_every: 2}
- when: {architecture: fedconv}
  train: {agc: 0.01}
tune:
  mode: cheap
  ranges:
  - train:
      lr: [0.01, 0.03, 0.1, 0.3, 1, 3]
      weight_decay: null
  - when:
      architecture: [nano ResNet, nano ViT, nano Swin, nano ConvNeXt, nano FedConv]
    train:
      lr: [0.0005, 0.001, 0.002, 0.004, 0.008, 0.016]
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
tuned:
  objective: accuracy
  mode: cheap
  seed: 1000
  metric: accuracy
  entries:
  - cell: {dataset: PACS, partition: natural, architecture: 'ResNet-50, pretrained a1_in1k', algorithm: FedAvg}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: f516575b187bb81f
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 3.0}
  - cell: {dataset: PACS, partition: natural, architecture: 'ResNet-50, pretrained a1_in1k', algorithm: FedProx}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 93cec47249c0c013
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1, algorithm.mu: 0.01}
    train: {lr: 3.0}
    algorithm: {mu: 0.00043}
  - cell: {dataset: PACS, partition: natural, architecture: 'ResNet-50, pretrained a1_in1k', algorithm: Share}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 339142703a2ef14f
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 3.0}
  - cell: {dataset: PACS, partition: natural, architecture: 'ResNet-50, pretrained a1_in1k', algorithm: Yogi}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: cdf0d91303f3a122
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1, algorithm.server_lr: 0.01, algorithm.tau: 0.004}
    train: {lr: 1.0}
    algorithm: {server_lr: 0.527, tau: 2.04e-05}
  - cell: {dataset: PACS, partition: natural, architecture: 'ResNet-50, pretrained a1_in1k', algorithm: FedBN}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 5171cebcb892cea4
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 3.0}
  - cell: {dataset: PACS, partition: natural, architecture: 'ResNet-50, pretrained a1_in1k', algorithm: SCAFFOLD}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: e3639abba0558d44
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 1.0}
  - cell: {dataset: PACS, partition: natural, architecture: 'ResNet-50, pretrained a1_in1k', algorithm: Fed3R}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: dfe42e4b0bbf1163
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1, algorithm.ridge: 0.01}
    train: {lr: 3.0}
    algorithm: {ridge: 18.2}
  - cell: {dataset: PACS, partition: natural, architecture: 'ResNet-50, pretrained a1_in1k', algorithm: FedAvg-FT}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed', per_client_metric: client_accuracy}
    basis: 02ff0499688142c9
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1, algorithm.lr_scale: 1.0}
    train: {lr: 3.0}
    algorithm: {lr_scale: 0.034}
  - cell: {dataset: PACS, partition: natural, architecture: 'ResNet-50, pretrained a1_in1k', algorithm: Alone}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed', per_client_metric: client_accuracy}
    basis: 336a7630adfd2671
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 1.0}
  - cell: {dataset: PACS, partition: natural, architecture: 'ResNet-50, pretrained a1_in1k', algorithm: Pooled}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 466da4bb87b41f53
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 3.0}
  - cell: {dataset: PACS, partition: natural, architecture: 'ViT-S, pretrained fb_in1k', algorithm: FedAvg}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: f6b032c73b55995f
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 0.1}
  - cell: {dataset: PACS, partition: natural, architecture: 'ViT-S, pretrained fb_in1k', algorithm: FedProx}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: c67282ade0c4994a
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1, algorithm.mu: 0.01}
    train: {lr: 0.1}
    algorithm: {mu: 0.01}
  - cell: {dataset: PACS, partition: natural, architecture: 'ViT-S, pretrained fb_in1k', algorithm: Share}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: cbfdf536849eb1b2
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 0.1}
  - cell: {dataset: PACS, partition: natural, architecture: 'ViT-S, pretrained fb_in1k', algorithm: Yogi}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: ae42856450714404
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1, algorithm.server_lr: 0.01, algorithm.tau: 0.004}
    train: {lr: 0.03}
    algorithm: {server_lr: 0.553, tau: 0.0654}
  - cell: {dataset: PACS, partition: natural, architecture: 'ViT-S, pretrained fb_in1k', algorithm: FedBN}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 4a5ae642e3954463
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 0.1}
  - cell: {dataset: PACS, partition: natural, architecture: 'ViT-S, pretrained fb_in1k', algorithm: SCAFFOLD}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 2408ab6d94ad10c4
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 0.1}
  - cell: {dataset: PACS, partition: natural, architecture: 'ViT-S, pretrained fb_in1k', algorithm: Fed3R}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 70747a1606eb54d7
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1, algorithm.ridge: 0.01}
    train: {lr: 0.1}
    algorithm: {ridge: 152.0}
  - cell: {dataset: PACS, partition: natural, architecture: 'ViT-S, pretrained fb_in1k', algorithm: FedAvg-FT}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed', per_client_metric: client_accuracy}
    basis: d1db85b35f5e76fb
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1, algorithm.lr_scale: 1.0}
    train: {lr: 0.1}
    algorithm: {lr_scale: 0.196}
  - cell: {dataset: PACS, partition: natural, architecture: 'ViT-S, pretrained fb_in1k', algorithm: Alone}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed', per_client_metric: client_accuracy}
    basis: 0a2b37cea236f193
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 0.3}
  - cell: {dataset: PACS, partition: natural, architecture: 'ViT-S, pretrained fb_in1k', algorithm: Pooled}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: a0528aa2141c0823
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 0.1}
  - cell: {dataset: PACS, partition: natural, architecture: 'Swin-T, pretrained ms_in1k', algorithm: FedAvg}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: db725a7aedffa6a0
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 0.1}
  - cell: {dataset: PACS, partition: natural, architecture: 'Swin-T, pretrained ms_in1k', algorithm: FedProx}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 803939b1aecad966
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1, algorithm.mu: 0.01}
    train: {lr: 0.1}
    algorithm: {mu: 0.01}
  - cell: {dataset: PACS, partition: natural, architecture: 'Swin-T, pretrained ms_in1k', algorithm: Share}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 5f2d7a94219341d7
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 0.1}
  - cell: {dataset: PACS, partition: natural, architecture: 'Swin-T, pretrained ms_in1k', algorithm: Yogi}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 245e00da79af28f1
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1, algorithm.server_lr: 0.01, algorithm.tau: 0.004}
    train: {lr: 1.0}
    algorithm: {server_lr: 0.527, tau: 2.04e-05}
  - cell: {dataset: PACS, partition: natural, architecture: 'Swin-T, pretrained ms_in1k', algorithm: FedBN}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: db3678a6ead0f07e
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 0.1}
  - cell: {dataset: PACS, partition: natural, architecture: 'Swin-T, pretrained ms_in1k', algorithm: SCAFFOLD}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: c686d14677174add
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 0.1}
  - cell: {dataset: PACS, partition: natural, architecture: 'Swin-T, pretrained ms_in1k', algorithm: Fed3R}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 3aadabaa20f5d6fc
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1, algorithm.ridge: 0.01}
    train: {lr: 0.1}
    algorithm: {ridge: 152.0}
  - cell: {dataset: PACS, partition: natural, architecture: 'Swin-T, pretrained ms_in1k', algorithm: FedAvg-FT}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed', per_client_metric: client_accuracy}
    basis: 1806151a5aa6d31b
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1, algorithm.lr_scale: 1.0}
    train: {lr: 0.1}
    algorithm: {lr_scale: 0.034}
  - cell: {dataset: PACS, partition: natural, architecture: 'Swin-T, pretrained ms_in1k', algorithm: Alone}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed', per_client_metric: client_accuracy}
    basis: bc114709655e9ad6
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 1.0}
  - cell: {dataset: PACS, partition: natural, architecture: 'Swin-T, pretrained ms_in1k', algorithm: Pooled}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 1b3823f4a5f71afb
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 0.1}
  - cell: {dataset: PACS, partition: natural, architecture: 'ConvNeXt-T, pretrained fb_in1k', algorithm: FedAvg}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 3ab25b84034a49a5
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 1.0}
  - cell: {dataset: PACS, partition: natural, architecture: 'ConvNeXt-T, pretrained fb_in1k', algorithm: FedProx}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 9e8d2660105e74d8
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1, algorithm.mu: 0.01}
    train: {lr: 1.0}
    algorithm: {mu: 0.000393}
  - cell: {dataset: PACS, partition: natural, architecture: 'ConvNeXt-T, pretrained fb_in1k', algorithm: Share}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: aab83d02342c3657
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 1.0}
  - cell: {dataset: PACS, partition: natural, architecture: 'ConvNeXt-T, pretrained fb_in1k', algorithm: Yogi}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 8905ce9509e0a8d6
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1, algorithm.server_lr: 0.01, algorithm.tau: 0.004}
    train: {lr: 1.0}
    algorithm: {server_lr: 0.0367, tau: 0.000296}
  - cell: {dataset: PACS, partition: natural, architecture: 'ConvNeXt-T, pretrained fb_in1k', algorithm: FedBN}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 426dec0d063dcafe
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 1.0}
  - cell: {dataset: PACS, partition: natural, architecture: 'ConvNeXt-T, pretrained fb_in1k', algorithm: SCAFFOLD}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: da2ac6ea8197ea9d
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 1.0}
  - cell: {dataset: PACS, partition: natural, architecture: 'ConvNeXt-T, pretrained fb_in1k', algorithm: Fed3R}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: bd273e77aaced13b
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1, algorithm.ridge: 0.01}
    train: {lr: 1.0}
    algorithm: {ridge: 18.2}
  - cell: {dataset: PACS, partition: natural, architecture: 'ConvNeXt-T, pretrained fb_in1k', algorithm: FedAvg-FT}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed', per_client_metric: client_accuracy}
    basis: 5d2094116ba7b898
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1, algorithm.lr_scale: 1.0}
    train: {lr: 1.0}
    algorithm: {lr_scale: 0.196}
  - cell: {dataset: PACS, partition: natural, architecture: 'ConvNeXt-T, pretrained fb_in1k', algorithm: Alone}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed', per_client_metric: client_accuracy}
    basis: e1c3572d25ae16b0
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 3.0}
  - cell: {dataset: PACS, partition: natural, architecture: 'ConvNeXt-T, pretrained fb_in1k', algorithm: Pooled}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 25c7d097d17d33d6
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 1.0}
  - cell: {dataset: PACS, partition: natural, architecture: 'DINOv2-S, pretrained facebook/dinov2-small', algorithm: FedAvg}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: cd9a96416ee9186f
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 0.1}
  - cell: {dataset: PACS, partition: natural, architecture: 'DINOv2-S, pretrained facebook/dinov2-small', algorithm: FedProx}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 2bfebdf84b891708
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1, algorithm.mu: 0.01}
    train: {lr: 0.1}
    algorithm: {mu: 0.00043}
  - cell: {dataset: PACS, partition: natural, architecture: 'DINOv2-S, pretrained facebook/dinov2-small', algorithm: Share}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 4918f1de430a1a16
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 0.1}
  - cell: {dataset: PACS, partition: natural, architecture: 'DINOv2-S, pretrained facebook/dinov2-small', algorithm: Yogi}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 7cce64f63282de87
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1, algorithm.server_lr: 0.01, algorithm.tau: 0.004}
    train: {lr: 0.03}
    algorithm: {server_lr: 0.553, tau: 0.0654}
  - cell: {dataset: PACS, partition: natural, architecture: 'DINOv2-S, pretrained facebook/dinov2-small', algorithm: FedBN}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: f3ad8fad966264be
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 0.1}
  - cell: {dataset: PACS, partition: natural, architecture: 'DINOv2-S, pretrained facebook/dinov2-small', algorithm: SCAFFOLD}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 355c4453ff401188
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 0.03}
  - cell: {dataset: PACS, partition: natural, architecture: 'DINOv2-S, pretrained facebook/dinov2-small', algorithm: Fed3R}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 383d6104a973f5a1
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1, algorithm.ridge: 0.01}
    train: {lr: 0.1}
    algorithm: {ridge: 152.0}
  - cell: {dataset: PACS, partition: natural, architecture: 'DINOv2-S, pretrained facebook/dinov2-small', algorithm: FedAvg-FT}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed', per_client_metric: client_accuracy}
    basis: 8af5bc4ca87b0e42
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1, algorithm.lr_scale: 1.0}
    train: {lr: 0.1}
    algorithm: {lr_scale: 0.0831}
  - cell: {dataset: PACS, partition: natural, architecture: 'DINOv2-S, pretrained facebook/dinov2-small', algorithm: Alone}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed', per_client_metric: client_accuracy}
    basis: 96f0aae6d89d2c7c
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 0.03}
  - cell: {dataset: PACS, partition: natural, architecture: 'DINOv2-S, pretrained facebook/dinov2-small', algorithm: Pooled}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 46c9b9ff141776ee
    test_images: e0697108fe64f3ab
    replaces: {train.lr: 0.1}
    train: {lr: 0.1}
  - cell: {dataset: PACS unseen (test_client=#0), partition: natural, architecture: 'ResNet-50, pretrained a1_in1k', algorithm: FedAvg}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 8e2689729a7a1766
    test_images: a212622ccb662cbb
    replaces: {train.lr: 0.1}
    train: {lr: 3.0}
  - cell: {dataset: PACS unseen (test_client=#0), partition: natural, architecture: 'ResNet-50, pretrained a1_in1k', algorithm: FedProx}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 727c208d9ff52c86
    test_images: a212622ccb662cbb
    replaces: {train.lr: 0.1, algorithm.mu: 0.01}
    train: {lr: 3.0}
    algorithm: {mu: 0.00043}
  - cell: {dataset: PACS unseen (test_client=#0), partition: natural, architecture: 'ResNet-50, pretrained a1_in1k', algorithm: Share}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: f8b051b27352ab62
    test_images: a212622ccb662cbb
    replaces: {train.lr: 0.1}
    train: {lr: 3.0}
  - cell: {dataset: PACS unseen (test_client=#0), partition: natural, architecture: 'ResNet-50, pretrained a1_in1k', algorithm: Yogi}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 6e4d5ae2ae4e7484
    test_images: a212622ccb662cbb
    replaces: {train.lr: 0.1, algorithm.server_lr: 0.01, algorithm.tau: 0.004}
    train: {lr: 1.0}
    algorithm: {server_lr: 0.527, tau: 2.04e-05}
  - cell: {dataset: PACS unseen (test_client=#0), partition: natural, architecture: 'ResNet-50, pretrained a1_in1k', algorithm: FedBN}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: d698fad4db8ec673
    test_images: a212622ccb662cbb
    replaces: {train.lr: 0.1}
    train: {lr: 3.0}
  - cell: {dataset: PACS unseen (test_client=#0), partition: natural, architecture: 'ResNet-50, pretrained a1_in1k', algorithm: SCAFFOLD}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 766ec7ba4d1b492e
    test_images: a212622ccb662cbb
    replaces: {train.lr: 0.1}
    train: {lr: 3.0}
  - cell: {dataset: PACS unseen (test_client=#0), partition: natural, architecture: 'ResNet-50, pretrained a1_in1k', algorithm: Fed3R}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 92a8508e6e22c60f
    test_images: a212622ccb662cbb
    replaces: {train.lr: 0.1, algorithm.ridge: 0.01}
    train: {lr: 3.0}
    algorithm: {ridge: 18.2}
  - cell: {dataset: PACS unseen (test_client=#0), partition: natural, architecture: 'ResNet-50, pretrained a1_in1k', algorithm: Pooled}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: a760d0ba36cd7f63
    test_images: a212622ccb662cbb
    replaces: {train.lr: 0.1}
    train: {lr: 3.0}
  - cell: {dataset: PACS unseen (test_client=#0), partition: natural, architecture: 'ViT-S, pretrained fb_in1k', algorithm: FedAvg}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 4132574ff80dfe76
    test_images: a212622ccb662cbb
    replaces: {train.lr: 0.1}
    train: {lr: 0.1}
  - cell: {dataset: PACS unseen (test_client=#0), partition: natural, architecture: 'ViT-S, pretrained fb_in1k', algorithm: FedProx}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 98a5877a1a450278
    test_images: a212622ccb662cbb
    replaces: {train.lr: 0.1, algorithm.mu: 0.01}
    train: {lr: 0.1}
    algorithm: {mu: 0.01}
  - cell: {dataset: PACS unseen (test_client=#0), partition: natural, architecture: 'ViT-S, pretrained fb_in1k', algorithm: Share}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: fb04dc7be111f6aa
    test_images: a212622ccb662cbb
    replaces: {train.lr: 0.1}
    train: {lr: 0.1}
  - cell: {dataset: PACS unseen (test_client=#0), partition: natural, architecture: 'ViT-S, pretrained fb_in1k', algorithm: Yogi}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: ebbe20e4e85e9e54
    test_images: a212622ccb662cbb
    replaces: {train.lr: 0.1, algorithm.server_lr: 0.01, algorithm.tau: 0.004}
    train: {lr: 0.03}
    algorithm: {server_lr: 0.553, tau: 0.0654}
  - cell: {dataset: PACS unseen (test_client=#0), partition: natural, architecture: 'ViT-S, pretrained fb_in1k', algorithm: FedBN}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: b0a4d5cfbb76bf46
    test_images: a212622ccb662cbb
    replaces: {train.lr: 0.1}
    train: {lr: 0.1}
  - cell: {dataset: PACS unseen (test_client=#0), partition: natural, architecture: 'ViT-S, pretrained fb_in1k', algorithm: SCAFFOLD}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 72dabb57aa337895
    test_images: a212622ccb662cbb
    replaces: {train.lr: 0.1}
    train: {lr: 0.3}
  - cell: {dataset: PACS unseen (test_client=#0), partition: natural, architecture: 'ViT-S, pretrained fb_in1k', algorithm: Fed3R}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: d5eaa5ee2c90e295
    test_images: a212622ccb662cbb
    replaces: {train.lr: 0.1, algorithm.ridge: 0.01}
    train: {lr: 0.1}
    algorithm: {ridge: 18.2}
  - cell: {dataset: PACS unseen (test_client=#0), partition: natural, architecture: 'ViT-S, pretrained fb_in1k', algorithm: Pooled}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: ae1ff540445ae188
    test_images: a212622ccb662cbb
    replaces: {train.lr: 0.1}
    train: {lr: 0.1}
  - cell: {dataset: PACS unseen (test_client=#0), partition: natural, architecture: 'Swin-T, pretrained ms_in1k', algorithm: FedAvg}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: e16a0770a8fa8a8e
    test_images: a212622ccb662cbb
    replaces: {train.lr: 0.1}
    train: {lr: 0.3}
  - cell: {dataset: PACS unseen (test_client=#0), partition: natural, architecture: 'Swin-T, pretrained ms_in1k', algorithm: FedProx}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 07391ad08a066c97
    test_images: a212622ccb662cbb
    replaces: {train.lr: 0.1, algorithm.mu: 0.01}
    train: {lr: 0.3}
    algorithm: {mu: 0.000393}
  - cell: {dataset: PACS unseen (test_client=#0), partition: natural, architecture: 'Swin-T, pretrained ms_in1k', algorithm: Share}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 2603a570ad659fd9
    test_images: a212622ccb662cbb
    replaces: {train.lr: 0.1}
    train: {lr: 0.3}
  - cell: {dataset: PACS unseen (test_client=#0), partition: natural, architecture: 'Swin-T, pretrained ms_in1k', algorithm: Yogi}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: dacc577e8660d812
    test_images: a212622ccb662cbb
    replaces: {train.lr: 0.1, algorithm.server_lr: 0.01, algorithm.tau: 0.004}
    train: {lr: 0.03}
    algorithm: {server_lr: 0.553, tau: 0.0654}
  - cell: {dataset: PACS unseen (test_client=#0), partition: natural, architecture: 'Swin-T, pretrained ms_in1k', algorithm: FedBN}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 4c7dee31fc04e8f5
    test_images: a212622ccb662cbb
    replaces: {train.lr: 0.1}
    train: {lr: 0.3}
  - cell: {dataset: PACS unseen (test_client=#0), partition: natural, architecture: 'Swin-T, pretrained ms_in1k', algorithm: SCAFFOLD}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 3d66b9257eab6689
    test_images: a212622ccb662cbb
    replaces: {train.lr: 0.1}
    train: {lr: 1.0}
  - cell: {dataset: PACS unseen (test_client=#0), partition: natural, architecture: 'Swin-T, pretrained ms_in1k', algorithm: Fed3R}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 96ac3074807043a8
    test_images: a212622ccb662cbb
    replaces: {train.lr: 0.1, algorithm.ridge: 0.01}
    train: {lr: 0.3}
    algorithm: {ridge: 152.0}
  - cell: {dataset: PACS unseen (test_client=#0), partition: natural, architecture: 'Swin-T, pretrained ms_in1k', algorithm: Pooled}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: f86df8294c3f70ea
    test_images: a212622ccb662cbb
    replaces: {train.lr: 0.1}
    train: {lr: 0.3}
  - cell: {dataset: PACS unseen (test_client=#0), partition: natural, architecture: 'ConvNeXt-T, pretrained fb_in1k', algorithm: FedAvg}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: aa9f6349dfed0ad5
    test_images: a212622ccb662cbb
    replaces: {train.lr: 0.1}
    train: {lr: 1.0}
  - cell: {dataset: PACS unseen (test_client=#0), partition: natural, architecture: 'ConvNeXt-T, pretrained fb_in1k', algorithm: FedProx}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 3433988a2f707f0a
    test_images: a212622ccb662cbb
    replaces: {train.lr: 0.1, algorithm.mu: 0.01}
    train: {lr: 1.0}
    algorithm: {mu: 0.000622}
  - cell: {dataset: PACS unseen (test_client=#0), partition: natural, architecture: 'ConvNeXt-T, pretrained fb_in1k', algorithm: Share}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: a0d7d24bc735782a
    test_images: a212622ccb662cbb
    replaces: {train.lr: 0.1}
    train: {lr: 1.0}
  - cell: {dataset: PACS unseen (test_client=#0), partition: natural, architecture: 'ConvNeXt-T, pretrained fb_in1k', algorithm: Yogi}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: afae6b64f7b6e2f3
    test_images: a212622ccb662cbb
    replaces: {train.lr: 0.1, algorithm.server_lr: 0.01, algorithm.tau: 0.004}
    train: {lr: 1.0}
    algorithm: {server_lr: 0.527, tau: 2.04e-05}
  - cell: {dataset: PACS unseen (test_client=#0), partition: natural, architecture: 'ConvNeXt-T, pretrained fb_in1k', algorithm: FedBN}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: f5a6714c6a049c64
    test_images: a212622ccb662cbb
    replaces: {train.lr: 0.1}
    train: {lr: 1.0}
  - cell: {dataset: PACS unseen (test_client=#0), partition: natural, architecture: 'ConvNeXt-T, pretrained fb_in1k', algorithm: SCAFFOLD}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: f4f1d982440b8ba2
    test_images: a212622ccb662cbb
    replaces: {train.lr: 0.1}
    train: {lr: 1.0}
  - cell: {dataset: PACS unseen (test_client=#0), partition: natural, architecture: 'ConvNeXt-T, pretrained fb_in1k', algorithm: Fed3R}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 39bae55e5457a798
    test_images: a212622ccb662cbb
    replaces: {train.lr: 0.1, algorithm.ridge: 0.01}
    train: {lr: 1.0}
    algorithm: {ridge: 18.2}
  - cell: {dataset: PACS unseen (test_client=#0), partition: natural, architecture: 'ConvNeXt-T, pretrained fb_in1k', algorithm: Pooled}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 6044283da3ea63a6
    test_images: a212622ccb662cbb
    replaces: {train.lr: 0.1}
    train: {lr: 1.0}
  - cell: {dataset: PACS unseen (test_client=#0), partition: natural, architecture: 'DINOv2-S, pretrained facebook/dinov2-small', algorithm: FedAvg}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: ad58f6ee1b0f896b
    test_images: a212622ccb662cbb
    replaces: {train.lr: 0.1}
    train: {lr: 0.03}
  - cell: {dataset: PACS unseen (test_client=#0), partition: natural, architecture: 'DINOv2-S, pretrained facebook/dinov2-small', algorithm: FedProx}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: b32d531bde0fc2ab
    test_images: a212622ccb662cbb
    replaces: {train.lr: 0.1, algorithm.mu: 0.01}
    train: {lr: 0.03}
    algorithm: {mu: 0.601}
  - cell: {dataset: PACS unseen (test_client=#0), partition: natural, architecture: 'DINOv2-S, pretrained facebook/dinov2-small', algorithm: Share}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 86bebe485e62ccb9
    test_images: a212622ccb662cbb
    replaces: {train.lr: 0.1}
    train: {lr: 0.03}
  - cell: {dataset: PACS unseen (test_client=#0), partition: natural, architecture: 'DINOv2-S, pretrained facebook/dinov2-small', algorithm: Yogi}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: e4ee4c1372cd4d75
    test_images: a212622ccb662cbb
    replaces: {train.lr: 0.1, algorithm.server_lr: 0.01, algorithm.tau: 0.004}
    train: {lr: 0.03}
    algorithm: {server_lr: 0.01, tau: 0.004}
  - cell: {dataset: PACS unseen (test_client=#0), partition: natural, architecture: 'DINOv2-S, pretrained facebook/dinov2-small', algorithm: FedBN}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 929a62dd724ce588
    test_images: a212622ccb662cbb
    replaces: {train.lr: 0.1}
    train: {lr: 0.03}
  - cell: {dataset: PACS unseen (test_client=#0), partition: natural, architecture: 'DINOv2-S, pretrained facebook/dinov2-small', algorithm: SCAFFOLD}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 7f7f44ed500006e0
    test_images: a212622ccb662cbb
    replaces: {train.lr: 0.1}
    train: {lr: 3.0}
  - cell: {dataset: PACS unseen (test_client=#0), partition: natural, architecture: 'DINOv2-S, pretrained facebook/dinov2-small', algorithm: Fed3R}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 9d100de819c1a7c9
    test_images: a212622ccb662cbb
    replaces: {train.lr: 0.1, algorithm.ridge: 0.01}
    train: {lr: 0.03}
    algorithm: {ridge: 152.0}
  - cell: {dataset: PACS unseen (test_client=#0), partition: natural, architecture: 'DINOv2-S, pretrained facebook/dinov2-small', algorithm: Pooled}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 641dc3d817ff48ff
    test_images: a212622ccb662cbb
    replaces: {train.lr: 0.1}
    train: {lr: 0.03}
  - cell: {dataset: PACS unseen (test_client=#1), partition: natural, architecture: 'ResNet-50, pretrained a1_in1k', algorithm: FedAvg}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 5cfebac6905133c2
    test_images: 570663093308c619
    replaces: {train.lr: 0.1}
    train: {lr: 3.0}
  - cell: {dataset: PACS unseen (test_client=#1), partition: natural, architecture: 'ResNet-50, pretrained a1_in1k', algorithm: FedProx}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 907c6e61bd479fd1
    test_images: 570663093308c619
    replaces: {train.lr: 0.1, algorithm.mu: 0.01}
    train: {lr: 3.0}
    algorithm: {mu: 0.01}
  - cell: {dataset: PACS unseen (test_client=#1), partition: natural, architecture: 'ResNet-50, pretrained a1_in1k', algorithm: Share}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 3546b58f5ce14355
    test_images: 570663093308c619
    replaces: {train.lr: 0.1}
    train: {lr: 3.0}
  - cell: {dataset: PACS unseen (test_client=#1), partition: natural, architecture: 'ResNet-50, pretrained a1_in1k', algorithm: Yogi}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: a71513f18edd876f
    test_images: 570663093308c619
    replaces: {train.lr: 0.1, algorithm.server_lr: 0.01, algorithm.tau: 0.004}
    train: {lr: 1.0}
    algorithm: {server_lr: 0.527, tau: 2.04e-05}
  - cell: {dataset: PACS unseen (test_client=#1), partition: natural, architecture: 'ResNet-50, pretrained a1_in1k', algorithm: FedBN}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: e1fc4299c7bbc7dc
    test_images: 570663093308c619
    replaces: {train.lr: 0.1}
    train: {lr: 3.0}
  - cell: {dataset: PACS unseen (test_client=#1), partition: natural, architecture: 'ResNet-50, pretrained a1_in1k', algorithm: SCAFFOLD}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: bd69a61d16fb00b7
    test_images: 570663093308c619
    replaces: {train.lr: 0.1}
    train: {lr: 3.0}
  - cell: {dataset: PACS unseen (test_client=#1), partition: natural, architecture: 'ResNet-50, pretrained a1_in1k', algorithm: Fed3R}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 00fd68d6c7c5ecfd
    test_images: 570663093308c619
    replaces: {train.lr: 0.1, algorithm.ridge: 0.01}
    train: {lr: 3.0}
    algorithm: {ridge: 18.2}
  - cell: {dataset: PACS unseen (test_client=#1), partition: natural, architecture: 'ResNet-50, pretrained a1_in1k', algorithm: Pooled}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: b732f038f04e88a3
    test_images: 570663093308c619
    replaces: {train.lr: 0.1}
    train: {lr: 3.0}
  - cell: {dataset: PACS unseen (test_client=#1), partition: natural, architecture: 'ViT-S, pretrained fb_in1k', algorithm: FedAvg}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 289d2fa976b5d3a9
    test_images: 570663093308c619
    replaces: {train.lr: 0.1}
    train: {lr: 0.1}
  - cell: {dataset: PACS unseen (test_client=#1), partition: natural, architecture: 'ViT-S, pretrained fb_in1k', algorithm: FedProx}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 8160636ae5e443c9
    test_images: 570663093308c619
    replaces: {train.lr: 0.1, algorithm.mu: 0.01}
    train: {lr: 0.1}
    algorithm: {mu: 0.01}
  - cell: {dataset: PACS unseen (test_client=#1), partition: natural, architecture: 'ViT-S, pretrained fb_in1k', algorithm: Share}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 89c74d9e76ad8ec0
    test_images: 570663093308c619
    replaces: {train.lr: 0.1}
    train: {lr: 0.1}
  - cell: {dataset: PACS unseen (test_client=#1), partition: natural, architecture: 'ViT-S, pretrained fb_in1k', algorithm: Yogi}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: f8a873b911471e3a
    test_images: 570663093308c619
    replaces: {train.lr: 0.1, algorithm.server_lr: 0.01, algorithm.tau: 0.004}
    train: {lr: 0.03}
    algorithm: {server_lr: 0.553, tau: 0.0654}
  - cell: {dataset: PACS unseen (test_client=#1), partition: natural, architecture: 'ViT-S, pretrained fb_in1k', algorithm: FedBN}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: b14e8777941d9aec
    test_images: 570663093308c619
    replaces: {train.lr: 0.1}
    train: {lr: 0.1}
  - cell: {dataset: PACS unseen (test_client=#1), partition: natural, architecture: 'ViT-S, pretrained fb_in1k', algorithm: SCAFFOLD}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 21d9ccc2a227b378
    test_images: 570663093308c619
    replaces: {train.lr: 0.1}
    train: {lr: 0.1}
  - cell: {dataset: PACS unseen (test_client=#1), partition: natural, architecture: 'ViT-S, pretrained fb_in1k', algorithm: Fed3R}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 13896558d74ba5e3
    test_images: 570663093308c619
    replaces: {train.lr: 0.1, algorithm.ridge: 0.01}
    train: {lr: 0.1}
    algorithm: {ridge: 18.2}
  - cell: {dataset: PACS unseen (test_client=#1), partition: natural, architecture: 'ViT-S, pretrained fb_in1k', algorithm: Pooled}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: e5beebe72926c0d9
    test_images: 570663093308c619
    replaces: {train.lr: 0.1}
    train: {lr: 0.1}
  - cell: {dataset: PACS unseen (test_client=#1), partition: natural, architecture: 'Swin-T, pretrained ms_in1k', algorithm: FedAvg}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 6170f6a6c515b36a
    test_images: 570663093308c619
    replaces: {train.lr: 0.1}
    train: {lr: 0.3}
  - cell: {dataset: PACS unseen (test_client=#1), partition: natural, architecture: 'Swin-T, pretrained ms_in1k', algorithm: FedProx}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 46f3f1571303ffef
    test_images: 570663093308c619
    replaces: {train.lr: 0.1, algorithm.mu: 0.01}
    train: {lr: 0.3}
    algorithm: {mu: 0.000393}
  - cell: {dataset: PACS unseen (test_client=#1), partition: natural, architecture: 'Swin-T, pretrained ms_in1k', algorithm: Share}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: d6ffacfa7f1e7290
    test_images: 570663093308c619
    replaces: {train.lr: 0.1}
    train: {lr: 0.3}
  - cell: {dataset: PACS unseen (test_client=#1), partition: natural, architecture: 'Swin-T, pretrained ms_in1k', algorithm: Yogi}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: a3e0d9c5eb2e62fd
    test_images: 570663093308c619
    replaces: {train.lr: 0.1, algorithm.server_lr: 0.01, algorithm.tau: 0.004}
    train: {lr: 0.03}
    algorithm: {server_lr: 0.553, tau: 0.0654}
  - cell: {dataset: PACS unseen (test_client=#1), partition: natural, architecture: 'Swin-T, pretrained ms_in1k', algorithm: FedBN}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 178f8b1d7441bacf
    test_images: 570663093308c619
    replaces: {train.lr: 0.1}
    train: {lr: 0.3}
  - cell: {dataset: PACS unseen (test_client=#1), partition: natural, architecture: 'Swin-T, pretrained ms_in1k', algorithm: SCAFFOLD}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 2ed069cc00de40b3
    test_images: 570663093308c619
    replaces: {train.lr: 0.1}
    train: {lr: 1.0}
  - cell: {dataset: PACS unseen (test_client=#1), partition: natural, architecture: 'Swin-T, pretrained ms_in1k', algorithm: Fed3R}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 08e2341e854c53f7
    test_images: 570663093308c619
    replaces: {train.lr: 0.1, algorithm.ridge: 0.01}
    train: {lr: 0.3}
    algorithm: {ridge: 152.0}
  - cell: {dataset: PACS unseen (test_client=#1), partition: natural, architecture: 'Swin-T, pretrained ms_in1k', algorithm: Pooled}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 005e5e0a97d27e70
    test_images: 570663093308c619
    replaces: {train.lr: 0.1}
    train: {lr: 0.3}
  - cell: {dataset: PACS unseen (test_client=#1), partition: natural, architecture: 'ConvNeXt-T, pretrained fb_in1k', algorithm: FedAvg}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 1d16942ed38e0e20
    test_images: 570663093308c619
    replaces: {train.lr: 0.1}
    train: {lr: 1.0}
  - cell: {dataset: PACS unseen (test_client=#1), partition: natural, architecture: 'ConvNeXt-T, pretrained fb_in1k', algorithm: FedProx}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 4c0300c3538f95ee
    test_images: 570663093308c619
    replaces: {train.lr: 0.1, algorithm.mu: 0.01}
    train: {lr: 1.0}
    algorithm: {mu: 0.01}
  - cell: {dataset: PACS unseen (test_client=#1), partition: natural, architecture: 'ConvNeXt-T, pretrained fb_in1k', algorithm: Share}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 635b3ff4ec20cf85
    test_images: 570663093308c619
    replaces: {train.lr: 0.1}
    train: {lr: 1.0}
  - cell: {dataset: PACS unseen (test_client=#1), partition: natural, architecture: 'ConvNeXt-T, pretrained fb_in1k', algorithm: Yogi}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 1d44ce64c92a0166
    test_images: 570663093308c619
    replaces: {train.lr: 0.1, algorithm.server_lr: 0.01, algorithm.tau: 0.004}
    train: {lr: 1.0}
    algorithm: {server_lr: 0.527, tau: 2.04e-05}
  - cell: {dataset: PACS unseen (test_client=#1), partition: natural, architecture: 'ConvNeXt-T, pretrained fb_in1k', algorithm: FedBN}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: ebcf6018db868296
    test_images: 570663093308c619
    replaces: {train.lr: 0.1}
    train: {lr: 1.0}
  - cell: {dataset: PACS unseen (test_client=#1), partition: natural, architecture: 'ConvNeXt-T, pretrained fb_in1k', algorithm: SCAFFOLD}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 27738d8c93d0ce7c
    test_images: 570663093308c619
    replaces: {train.lr: 0.1}
    train: {lr: 1.0}
  - cell: {dataset: PACS unseen (test_client=#1), partition: natural, architecture: 'ConvNeXt-T, pretrained fb_in1k', algorithm: Fed3R}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 2d7f4e7b9502b8c1
    test_images: 570663093308c619
    replaces: {train.lr: 0.1, algorithm.ridge: 0.01}
    train: {lr: 1.0}
    algorithm: {ridge: 1.24}
  - cell: {dataset: PACS unseen (test_client=#1), partition: natural, architecture: 'ConvNeXt-T, pretrained fb_in1k', algorithm: Pooled}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: ed5d4432968e7f96
    test_images: 570663093308c619
    replaces: {train.lr: 0.1}
    train: {lr: 1.0}
  - cell: {dataset: PACS unseen (test_client=#1), partition: natural, architecture: 'DINOv2-S, pretrained facebook/dinov2-small', algorithm: FedAvg}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 4e1b8d423265b998
    test_images: 570663093308c619
    replaces: {train.lr: 0.1}
    train: {lr: 0.3}
  - cell: {dataset: PACS unseen (test_client=#1), partition: natural, architecture: 'DINOv2-S, pretrained facebook/dinov2-small', algorithm: FedProx}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: a39bbb5f7efb6f9a
    test_images: 570663093308c619
    replaces: {train.lr: 0.1, algorithm.mu: 0.01}
    train: {lr: 0.3}
    algorithm: {mu: 0.000622}
  - cell: {dataset: PACS unseen (test_client=#1), partition: natural, architecture: 'DINOv2-S, pretrained facebook/dinov2-small', algorithm: Share}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 59056e9b594a2533
    test_images: 570663093308c619
    replaces: {train.lr: 0.1}
    train: {lr: 0.3}
  - cell: {dataset: PACS unseen (test_client=#1), partition: natural, architecture: 'DINOv2-S, pretrained facebook/dinov2-small', algorithm: Yogi}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: bb32306f2857451f
    test_images: 570663093308c619
    replaces: {train.lr: 0.1, algorithm.server_lr: 0.01, algorithm.tau: 0.004}
    train: {lr: 0.03}
    algorithm: {server_lr: 0.553, tau: 0.0654}
  - cell: {dataset: PACS unseen (test_client=#1), partition: natural, architecture: 'DINOv2-S, pretrained facebook/dinov2-small', algorithm: FedBN}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 31e4b54770425a3b
    test_images: 570663093308c619
    replaces: {train.lr: 0.1}
    train: {lr: 0.3}
  - cell: {dataset: PACS unseen (test_client=#1), partition: natural, architecture: 'DINOv2-S, pretrained facebook/dinov2-small', algorithm: SCAFFOLD}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 589970b5ee1ba20e
    test_images: 570663093308c619
    replaces: {train.lr: 0.1}
    train: {lr: 1.0}
  - cell: {dataset: PACS unseen (test_client=#1), partition: natural, architecture: 'DINOv2-S, pretrained facebook/dinov2-small', algorithm: Fed3R}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: d489489f272ae6d3
    test_images: 570663093308c619
    replaces: {train.lr: 0.1, algorithm.ridge: 0.01}
    train: {lr: 0.3}
    algorithm: {ridge: 0.01}
  - cell: {dataset: PACS unseen (test_client=#1), partition: natural, architecture: 'DINOv2-S, pretrained facebook/dinov2-small', algorithm: Pooled}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 8469ba2bd74cd493
    test_images: 570663093308c619
    replaces: {train.lr: 0.1}
    train: {lr: 0.3}
  - cell: {dataset: PACS unseen (test_client=#2), partition: natural, architecture: 'ResNet-50, pretrained a1_in1k', algorithm: FedAvg}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 5fde90b5a3ba6fc8
    test_images: e3061415344d661f
    replaces: {train.lr: 0.1}
    train: {lr: 3.0}
  - cell: {dataset: PACS unseen (test_client=#2), partition: natural, architecture: 'ResNet-50, pretrained a1_in1k', algorithm: FedProx}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 011e4112a5c1baf0
    test_images: e3061415344d661f
    replaces: {train.lr: 0.1, algorithm.mu: 0.01}
    train: {lr: 3.0}
    algorithm: {mu: 0.000622}
  - cell: {dataset: PACS unseen (test_client=#2), partition: natural, architecture: 'ResNet-50, pretrained a1_in1k', algorithm: Share}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 60ea5823423928eb
    test_images: e3061415344d661f
    replaces: {train.lr: 0.1}
    train: {lr: 3.0}
  - cell: {dataset: PACS unseen (test_client=#2), partition: natural, architecture: 'ResNet-50, pretrained a1_in1k', algorithm: Yogi}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 616f7b471ce841b6
    test_images: e3061415344d661f
    replaces: {train.lr: 0.1, algorithm.server_lr: 0.01, algorithm.tau: 0.004}
    train: {lr: 1.0}
    algorithm: {server_lr: 0.527, tau: 2.04e-05}
  - cell: {dataset: PACS unseen (test_client=#2), partition: natural, architecture: 'ResNet-50, pretrained a1_in1k', algorithm: FedBN}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 7e2b127d8cda771a
    test_images: e3061415344d661f
    replaces: {train.lr: 0.1}
    train: {lr: 3.0}
  - cell: {dataset: PACS unseen (test_client=#2), partition: natural, architecture: 'ResNet-50, pretrained a1_in1k', algorithm: SCAFFOLD}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: a05ea8b06c4663d8
    test_images: e3061415344d661f
    replaces: {train.lr: 0.1}
    train: {lr: 1.0}
  - cell: {dataset: PACS unseen (test_client=#2), partition: natural, architecture: 'ResNet-50, pretrained a1_in1k', algorithm: Fed3R}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 758a369d3e2731d6
    test_images: e3061415344d661f
    replaces: {train.lr: 0.1, algorithm.ridge: 0.01}
    train: {lr: 3.0}
    algorithm: {ridge: 18.2}
  - cell: {dataset: PACS unseen (test_client=#2), partition: natural, architecture: 'ResNet-50, pretrained a1_in1k', algorithm: Pooled}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: f1ca3f139d57b3ed
    test_images: e3061415344d661f
    replaces: {train.lr: 0.1}
    train: {lr: 3.0}
  - cell: {dataset: PACS unseen (test_client=#2), partition: natural, architecture: 'ViT-S, pretrained fb_in1k', algorithm: FedAvg}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: f268776dea7e6447
    test_images: e3061415344d661f
    replaces: {train.lr: 0.1}
    train: {lr: 0.3}
  - cell: {dataset: PACS unseen (test_client=#2), partition: natural, architecture: 'ViT-S, pretrained fb_in1k', algorithm: FedProx}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: b662ac76eb5ef903
    test_images: e3061415344d661f
    replaces: {train.lr: 0.1, algorithm.mu: 0.01}
    train: {lr: 0.3}
    algorithm: {mu: 0.00133}
  - cell: {dataset: PACS unseen (test_client=#2), partition: natural, architecture: 'ViT-S, pretrained fb_in1k', algorithm: Share}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 4dbcfd4450af89c8
    test_images: e3061415344d661f
    replaces: {train.lr: 0.1}
    train: {lr: 0.3}
  - cell: {dataset: PACS unseen (test_client=#2), partition: natural, architecture: 'ViT-S, pretrained fb_in1k', algorithm: Yogi}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 3133b283ba66215f
    test_images: e3061415344d661f
    replaces: {train.lr: 0.1, algorithm.server_lr: 0.01, algorithm.tau: 0.004}
    train: {lr: 0.03}
    algorithm: {server_lr: 0.553, tau: 0.0654}
  - cell: {dataset: PACS unseen (test_client=#2), partition: natural, architecture: 'ViT-S, pretrained fb_in1k', algorithm: FedBN}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 052c63945cd298e3
    test_images: e3061415344d661f
    replaces: {train.lr: 0.1}
    train: {lr: 0.3}
  - cell: {dataset: PACS unseen (test_client=#2), partition: natural, architecture: 'ViT-S, pretrained fb_in1k', algorithm: SCAFFOLD}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: ab8c952531e8b4fe
    test_images: e3061415344d661f
    replaces: {train.lr: 0.1}
    train: {lr: 0.1}
  - cell: {dataset: PACS unseen (test_client=#2), partition: natural, architecture: 'ViT-S, pretrained fb_in1k', algorithm: Fed3R}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 7c8bf6bdd6ff9286
    test_images: e3061415344d661f
    replaces: {train.lr: 0.1, algorithm.ridge: 0.01}
    train: {lr: 0.3}
    algorithm: {ridge: 152.0}
  - cell: {dataset: PACS unseen (test_client=#2), partition: natural, architecture: 'ViT-S, pretrained fb_in1k', algorithm: Pooled}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 3db3652102c8a648
    test_images: e3061415344d661f
    replaces: {train.lr: 0.1}
    train: {lr: 0.3}
  - cell: {dataset: PACS unseen (test_client=#2), partition: natural, architecture: 'Swin-T, pretrained ms_in1k', algorithm: FedAvg}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 4654f960c426ad26
    test_images: e3061415344d661f
    replaces: {train.lr: 0.1}
    train: {lr: 0.1}
  - cell: {dataset: PACS unseen (test_client=#2), partition: natural, architecture: 'Swin-T, pretrained ms_in1k', algorithm: FedProx}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 18c54cb2e5e5d8e6
    test_images: e3061415344d661f
    replaces: {train.lr: 0.1, algorithm.mu: 0.01}
    train: {lr: 0.1}
    algorithm: {mu: 0.00043}
  - cell: {dataset: PACS unseen (test_client=#2), partition: natural, architecture: 'Swin-T, pretrained ms_in1k', algorithm: Share}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 8db738a4597293f0
    test_images: e3061415344d661f
    replaces: {train.lr: 0.1}
    train: {lr: 0.1}
  - cell: {dataset: PACS unseen (test_client=#2), partition: natural, architecture: 'Swin-T, pretrained ms_in1k', algorithm: Yogi}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: c018f9ad377ce690
    test_images: e3061415344d661f
    replaces: {train.lr: 0.1, algorithm.server_lr: 0.01, algorithm.tau: 0.004}
    train: {lr: 0.03}
    algorithm: {server_lr: 0.553, tau: 0.0654}
  - cell: {dataset: PACS unseen (test_client=#2), partition: natural, architecture: 'Swin-T, pretrained ms_in1k', algorithm: FedBN}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: cd127240f90b0094
    test_images: e3061415344d661f
    replaces: {train.lr: 0.1}
    train: {lr: 0.1}
  - cell: {dataset: PACS unseen (test_client=#2), partition: natural, architecture: 'Swin-T, pretrained ms_in1k', algorithm: SCAFFOLD}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: abe7f68569c8e7af
    test_images: e3061415344d661f
    replaces: {train.lr: 0.1}
    train: {lr: 0.1}
  - cell: {dataset: PACS unseen (test_client=#2), partition: natural, architecture: 'Swin-T, pretrained ms_in1k', algorithm: Fed3R}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 006179e71cf27b76
    test_images: e3061415344d661f
    replaces: {train.lr: 0.1, algorithm.ridge: 0.01}
    train: {lr: 0.1}
    algorithm: {ridge: 152.0}
  - cell: {dataset: PACS unseen (test_client=#2), partition: natural, architecture: 'Swin-T, pretrained ms_in1k', algorithm: Pooled}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 2beefba77790d323
    test_images: e3061415344d661f
    replaces: {train.lr: 0.1}
    train: {lr: 0.1}
  - cell: {dataset: PACS unseen (test_client=#2), partition: natural, architecture: 'ConvNeXt-T, pretrained fb_in1k', algorithm: FedAvg}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: bf980a3726a6f270
    test_images: e3061415344d661f
    replaces: {train.lr: 0.1}
    train: {lr: 1.0}
  - cell: {dataset: PACS unseen (test_client=#2), partition: natural, architecture: 'ConvNeXt-T, pretrained fb_in1k', algorithm: FedProx}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 9bc7f1c6f206e42a
    test_images: e3061415344d661f
    replaces: {train.lr: 0.1, algorithm.mu: 0.01}
    train: {lr: 1.0}
    algorithm: {mu: 0.00133}
  - cell: {dataset: PACS unseen (test_client=#2), partition: natural, architecture: 'ConvNeXt-T, pretrained fb_in1k', algorithm: Share}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 857b5add787dfa19
    test_images: e3061415344d661f
    replaces: {train.lr: 0.1}
    train: {lr: 1.0}
  - cell: {dataset: PACS unseen (test_client=#2), partition: natural, architecture: 'ConvNeXt-T, pretrained fb_in1k', algorithm: Yogi}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 0c90a95f305fa362
    test_images: e3061415344d661f
    replaces: {train.lr: 0.1, algorithm.server_lr: 0.01, algorithm.tau: 0.004}
    train: {lr: 1.0}
    algorithm: {server_lr: 0.527, tau: 2.04e-05}
  - cell: {dataset: PACS unseen (test_client=#2), partition: natural, architecture: 'ConvNeXt-T, pretrained fb_in1k', algorithm: FedBN}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 542530e7c0b38702
    test_images: e3061415344d661f
    replaces: {train.lr: 0.1}
    train: {lr: 1.0}
  - cell: {dataset: PACS unseen (test_client=#2), partition: natural, architecture: 'ConvNeXt-T, pretrained fb_in1k', algorithm: SCAFFOLD}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 956f234863283730
    test_images: e3061415344d661f
    replaces: {train.lr: 0.1}
    train: {lr: 1.0}
  - cell: {dataset: PACS unseen (test_client=#2), partition: natural, architecture: 'ConvNeXt-T, pretrained fb_in1k', algorithm: Fed3R}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: cf39bb64436c27c5
    test_images: e3061415344d661f
    replaces: {train.lr: 0.1, algorithm.ridge: 0.01}
    train: {lr: 1.0}
    algorithm: {ridge: 18.2}
  - cell: {dataset: PACS unseen (test_client=#2), partition: natural, architecture: 'ConvNeXt-T, pretrained fb_in1k', algorithm: Pooled}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: d32a5c71a2e7bfb0
    test_images: e3061415344d661f
    replaces: {train.lr: 0.1}
    train: {lr: 1.0}
  - cell: {dataset: PACS unseen (test_client=#2), partition: natural, architecture: 'DINOv2-S, pretrained facebook/dinov2-small', algorithm: FedAvg}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: a2c0dc5d7c87ac6c
    test_images: e3061415344d661f
    replaces: {train.lr: 0.1}
    train: {lr: 0.03}
  - cell: {dataset: PACS unseen (test_client=#2), partition: natural, architecture: 'DINOv2-S, pretrained facebook/dinov2-small', algorithm: FedProx}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 1e0aa84881334adb
    test_images: e3061415344d661f
    replaces: {train.lr: 0.1, algorithm.mu: 0.01}
    train: {lr: 0.03}
    algorithm: {mu: 0.000622}
  - cell: {dataset: PACS unseen (test_client=#2), partition: natural, architecture: 'DINOv2-S, pretrained facebook/dinov2-small', algorithm: Share}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 5185ffedfc4a96ba
    test_images: e3061415344d661f
    replaces: {train.lr: 0.1}
    train: {lr: 0.03}
  - cell: {dataset: PACS unseen (test_client=#2), partition: natural, architecture: 'DINOv2-S, pretrained facebook/dinov2-small', algorithm: Yogi}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: f066d25a041beb8a
    test_images: e3061415344d661f
    replaces: {train.lr: 0.1, algorithm.server_lr: 0.01, algorithm.tau: 0.004}
    train: {lr: 0.03}
    algorithm: {server_lr: 0.553, tau: 0.0654}
  - cell: {dataset: PACS unseen (test_client=#2), partition: natural, architecture: 'DINOv2-S, pretrained facebook/dinov2-small', algorithm: FedBN}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 67b186900601180d
    test_images: e3061415344d661f
    replaces: {train.lr: 0.1}
    train: {lr: 0.03}
  - cell: {dataset: PACS unseen (test_client=#2), partition: natural, architecture: 'DINOv2-S, pretrained facebook/dinov2-small', algorithm: SCAFFOLD}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 2cd11af91edcba4b
    test_images: e3061415344d661f
    replaces: {train.lr: 0.1}
    train: {lr: 0.1}
  - cell: {dataset: PACS unseen (test_client=#2), partition: natural, architecture: 'DINOv2-S, pretrained facebook/dinov2-small', algorithm: Fed3R}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 7837bd3352d0a995
    test_images: e3061415344d661f
    replaces: {train.lr: 0.1, algorithm.ridge: 0.01}
    train: {lr: 0.03}
    algorithm: {ridge: 0.00123}
  - cell: {dataset: PACS unseen (test_client=#2), partition: natural, architecture: 'DINOv2-S, pretrained facebook/dinov2-small', algorithm: Pooled}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: de149d42cf6b9c69
    test_images: e3061415344d661f
    replaces: {train.lr: 0.1}
    train: {lr: 0.03}
  - cell: {dataset: PACS unseen (test_client=#3), partition: natural, architecture: 'ResNet-50, pretrained a1_in1k', algorithm: FedAvg}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: f7c00afde643b920
    test_images: 532062cec5c6643e
    replaces: {train.lr: 0.1}
    train: {lr: 3.0}
  - cell: {dataset: PACS unseen (test_client=#3), partition: natural, architecture: 'ResNet-50, pretrained a1_in1k', algorithm: FedProx}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: d387de3489ac0db2
    test_images: 532062cec5c6643e
    replaces: {train.lr: 0.1, algorithm.mu: 0.01}
    train: {lr: 3.0}
    algorithm: {mu: 0.00133}
  - cell: {dataset: PACS unseen (test_client=#3), partition: natural, architecture: 'ResNet-50, pretrained a1_in1k', algorithm: Share}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: ea5cd76f32696a7f
    test_images: 532062cec5c6643e
    replaces: {train.lr: 0.1}
    train: {lr: 3.0}
  - cell: {dataset: PACS unseen (test_client=#3), partition: natural, architecture: 'ResNet-50, pretrained a1_in1k', algorithm: Yogi}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 910254bba861c752
    test_images: 532062cec5c6643e
    replaces: {train.lr: 0.1, algorithm.server_lr: 0.01, algorithm.tau: 0.004}
    train: {lr: 3.0}
    algorithm: {server_lr: 0.0367, tau: 0.000296}
  - cell: {dataset: PACS unseen (test_client=#3), partition: natural, architecture: 'ResNet-50, pretrained a1_in1k', algorithm: FedBN}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: c8abb7ff89fce4e7
    test_images: 532062cec5c6643e
    replaces: {train.lr: 0.1}
    train: {lr: 3.0}
  - cell: {dataset: PACS unseen (test_client=#3), partition: natural, architecture: 'ResNet-50, pretrained a1_in1k', algorithm: SCAFFOLD}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 91a17a3648e15651
    test_images: 532062cec5c6643e
    replaces: {train.lr: 0.1}
    train: {lr: 3.0}
  - cell: {dataset: PACS unseen (test_client=#3), partition: natural, architecture: 'ResNet-50, pretrained a1_in1k', algorithm: Fed3R}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: b381051d0b2b2079
    test_images: 532062cec5c6643e
    replaces: {train.lr: 0.1, algorithm.ridge: 0.01}
    train: {lr: 3.0}
    algorithm: {ridge: 18.2}
  - cell: {dataset: PACS unseen (test_client=#3), partition: natural, architecture: 'ResNet-50, pretrained a1_in1k', algorithm: Pooled}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 3d0b9726275f7194
    test_images: 532062cec5c6643e
    replaces: {train.lr: 0.1}
    train: {lr: 3.0}
  - cell: {dataset: PACS unseen (test_client=#3), partition: natural, architecture: 'ViT-S, pretrained fb_in1k', algorithm: FedAvg}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 20e7a7b1a4b32d70
    test_images: 532062cec5c6643e
    replaces: {train.lr: 0.1}
    train: {lr: 0.3}
  - cell: {dataset: PACS unseen (test_client=#3), partition: natural, architecture: 'ViT-S, pretrained fb_in1k', algorithm: FedProx}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: ef9f43d14d6e1d6b
    test_images: 532062cec5c6643e
    replaces: {train.lr: 0.1, algorithm.mu: 0.01}
    train: {lr: 0.3}
    algorithm: {mu: 0.01}
  - cell: {dataset: PACS unseen (test_client=#3), partition: natural, architecture: 'ViT-S, pretrained fb_in1k', algorithm: Share}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 06226cf3d17821ab
    test_images: 532062cec5c6643e
    replaces: {train.lr: 0.1}
    train: {lr: 0.3}
  - cell: {dataset: PACS unseen (test_client=#3), partition: natural, architecture: 'ViT-S, pretrained fb_in1k', algorithm: Yogi}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 72a99f053db5c8b2
    test_images: 532062cec5c6643e
    replaces: {train.lr: 0.1, algorithm.server_lr: 0.01, algorithm.tau: 0.004}
    train: {lr: 0.03}
    algorithm: {server_lr: 0.553, tau: 0.0654}
  - cell: {dataset: PACS unseen (test_client=#3), partition: natural, architecture: 'ViT-S, pretrained fb_in1k', algorithm: FedBN}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 41631bc5d422778f
    test_images: 532062cec5c6643e
    replaces: {train.lr: 0.1}
    train: {lr: 0.3}
  - cell: {dataset: PACS unseen (test_client=#3), partition: natural, architecture: 'ViT-S, pretrained fb_in1k', algorithm: SCAFFOLD}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: e93f57550c79e4ed
    test_images: 532062cec5c6643e
    replaces: {train.lr: 0.1}
    train: {lr: 0.1}
  - cell: {dataset: PACS unseen (test_client=#3), partition: natural, architecture: 'ViT-S, pretrained fb_in1k', algorithm: Fed3R}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: d9cd5c21adf63702
    test_images: 532062cec5c6643e
    replaces: {train.lr: 0.1, algorithm.ridge: 0.01}
    train: {lr: 0.3}
    algorithm: {ridge: 0.01}
  - cell: {dataset: PACS unseen (test_client=#3), partition: natural, architecture: 'ViT-S, pretrained fb_in1k', algorithm: Pooled}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: fd69ecfe6cdf77c8
    test_images: 532062cec5c6643e
    replaces: {train.lr: 0.1}
    train: {lr: 0.3}
  - cell: {dataset: PACS unseen (test_client=#3), partition: natural, architecture: 'Swin-T, pretrained ms_in1k', algorithm: FedAvg}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 1ab0d09993ba5fea
    test_images: 532062cec5c6643e
    replaces: {train.lr: 0.1}
    train: {lr: 0.3}
  - cell: {dataset: PACS unseen (test_client=#3), partition: natural, architecture: 'Swin-T, pretrained ms_in1k', algorithm: FedProx}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 185a06f2f0fc824b
    test_images: 532062cec5c6643e
    replaces: {train.lr: 0.1, algorithm.mu: 0.01}
    train: {lr: 0.3}
    algorithm: {mu: 0.01}
  - cell: {dataset: PACS unseen (test_client=#3), partition: natural, architecture: 'Swin-T, pretrained ms_in1k', algorithm: Share}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 52abeea6cc8c9f78
    test_images: 532062cec5c6643e
    replaces: {train.lr: 0.1}
    train: {lr: 0.3}
  - cell: {dataset: PACS unseen (test_client=#3), partition: natural, architecture: 'Swin-T, pretrained ms_in1k', algorithm: Yogi}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 50b842f15a35d178
    test_images: 532062cec5c6643e
    replaces: {train.lr: 0.1, algorithm.server_lr: 0.01, algorithm.tau: 0.004}
    train: {lr: 1.0}
    algorithm: {server_lr: 0.527, tau: 2.04e-05}
  - cell: {dataset: PACS unseen (test_client=#3), partition: natural, architecture: 'Swin-T, pretrained ms_in1k', algorithm: FedBN}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: e4a431ccc5e0e6e3
    test_images: 532062cec5c6643e
    replaces: {train.lr: 0.1}
    train: {lr: 0.3}
  - cell: {dataset: PACS unseen (test_client=#3), partition: natural, architecture: 'Swin-T, pretrained ms_in1k', algorithm: SCAFFOLD}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 55f2b63e45895bbc
    test_images: 532062cec5c6643e
    replaces: {train.lr: 0.1}
    train: {lr: 0.3}
  - cell: {dataset: PACS unseen (test_client=#3), partition: natural, architecture: 'Swin-T, pretrained ms_in1k', algorithm: Fed3R}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 76552a7b8222d58e
    test_images: 532062cec5c6643e
    replaces: {train.lr: 0.1, algorithm.ridge: 0.01}
    train: {lr: 0.3}
    algorithm: {ridge: 152.0}
  - cell: {dataset: PACS unseen (test_client=#3), partition: natural, architecture: 'Swin-T, pretrained ms_in1k', algorithm: Pooled}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: aa4c7033396b181f
    test_images: 532062cec5c6643e
    replaces: {train.lr: 0.1}
    train: {lr: 0.3}
  - cell: {dataset: PACS unseen (test_client=#3), partition: natural, architecture: 'ConvNeXt-T, pretrained fb_in1k', algorithm: FedAvg}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: '41463105296e8410'
    test_images: 532062cec5c6643e
    replaces: {train.lr: 0.1}
    train: {lr: 1.0}
  - cell: {dataset: PACS unseen (test_client=#3), partition: natural, architecture: 'ConvNeXt-T, pretrained fb_in1k', algorithm: FedProx}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: d8413f9e0526c4b8
    test_images: 532062cec5c6643e
    replaces: {train.lr: 0.1, algorithm.mu: 0.01}
    train: {lr: 1.0}
    algorithm: {mu: 0.00043}
  - cell: {dataset: PACS unseen (test_client=#3), partition: natural, architecture: 'ConvNeXt-T, pretrained fb_in1k', algorithm: Share}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: c8bc4d82c20afb22
    test_images: 532062cec5c6643e
    replaces: {train.lr: 0.1}
    train: {lr: 1.0}
  - cell: {dataset: PACS unseen (test_client=#3), partition: natural, architecture: 'ConvNeXt-T, pretrained fb_in1k', algorithm: Yogi}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 85fecd08b5bf2a26
    test_images: 532062cec5c6643e
    replaces: {train.lr: 0.1, algorithm.server_lr: 0.01, algorithm.tau: 0.004}
    train: {lr: 1.0}
    algorithm: {server_lr: 0.0367, tau: 0.000296}
  - cell: {dataset: PACS unseen (test_client=#3), partition: natural, architecture: 'ConvNeXt-T, pretrained fb_in1k', algorithm: FedBN}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 2d963e552f5c58fe
    test_images: 532062cec5c6643e
    replaces: {train.lr: 0.1}
    train: {lr: 1.0}
  - cell: {dataset: PACS unseen (test_client=#3), partition: natural, architecture: 'ConvNeXt-T, pretrained fb_in1k', algorithm: SCAFFOLD}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 3b26d30c69076d29
    test_images: 532062cec5c6643e
    replaces: {train.lr: 0.1}
    train: {lr: 1.0}
  - cell: {dataset: PACS unseen (test_client=#3), partition: natural, architecture: 'ConvNeXt-T, pretrained fb_in1k', algorithm: Fed3R}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 64e3cc08524272b1
    test_images: 532062cec5c6643e
    replaces: {train.lr: 0.1, algorithm.ridge: 0.01}
    train: {lr: 1.0}
    algorithm: {ridge: 152.0}
  - cell: {dataset: PACS unseen (test_client=#3), partition: natural, architecture: 'ConvNeXt-T, pretrained fb_in1k', algorithm: Pooled}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: b2bac72df83b6726
    test_images: 532062cec5c6643e
    replaces: {train.lr: 0.1}
    train: {lr: 1.0}
  - cell: {dataset: PACS unseen (test_client=#3), partition: natural, architecture: 'DINOv2-S, pretrained facebook/dinov2-small', algorithm: FedAvg}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: e304f034b8878f84
    test_images: 532062cec5c6643e
    replaces: {train.lr: 0.1}
    train: {lr: 0.03}
  - cell: {dataset: PACS unseen (test_client=#3), partition: natural, architecture: 'DINOv2-S, pretrained facebook/dinov2-small', algorithm: FedProx}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 3ea9f4759107738d
    test_images: 532062cec5c6643e
    replaces: {train.lr: 0.1, algorithm.mu: 0.01}
    train: {lr: 0.03}
    algorithm: {mu: 0.01}
  - cell: {dataset: PACS unseen (test_client=#3), partition: natural, architecture: 'DINOv2-S, pretrained facebook/dinov2-small', algorithm: Share}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 1c5ffea43fe487d0
    test_images: 532062cec5c6643e
    replaces: {train.lr: 0.1}
    train: {lr: 0.03}
  - cell: {dataset: PACS unseen (test_client=#3), partition: natural, architecture: 'DINOv2-S, pretrained facebook/dinov2-small', algorithm: Yogi}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 933c64eff48e9b54
    test_images: 532062cec5c6643e
    replaces: {train.lr: 0.1, algorithm.server_lr: 0.01, algorithm.tau: 0.004}
    train: {lr: 0.03}
    algorithm: {server_lr: 0.01, tau: 0.004}
  - cell: {dataset: PACS unseen (test_client=#3), partition: natural, architecture: 'DINOv2-S, pretrained facebook/dinov2-small', algorithm: FedBN}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 07fd67ff43e760b1
    test_images: 532062cec5c6643e
    replaces: {train.lr: 0.1}
    train: {lr: 0.03}
  - cell: {dataset: PACS unseen (test_client=#3), partition: natural, architecture: 'DINOv2-S, pretrained facebook/dinov2-small', algorithm: SCAFFOLD}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 26bb2d698bca2868
    test_images: 532062cec5c6643e
    replaces: {train.lr: 0.1}
    train: {lr: 0.3}
  - cell: {dataset: PACS unseen (test_client=#3), partition: natural, architecture: 'DINOv2-S, pretrained facebook/dinov2-small', algorithm: Fed3R}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 6b21bdf850e625b9
    test_images: 532062cec5c6643e
    replaces: {train.lr: 0.1, algorithm.ridge: 0.01}
    train: {lr: 0.03}
    algorithm: {ridge: 0.00123}
  - cell: {dataset: PACS unseen (test_client=#3), partition: natural, architecture: 'DINOv2-S, pretrained facebook/dinov2-small', algorithm: Pooled}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.01 or 0.03 or 0.1 or 0.3 or 1.0 or 3.0, weight_decay fixed'}
    basis: 699640976395cd81
    test_images: 532062cec5c6643e
    replaces: {train.lr: 0.1}
    train: {lr: 0.03}
  - cell: {dataset: PACS at 32 px, partition: natural, architecture: nano ResNet, algorithm: FedAvg}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.0005 or 0.001 or 0.002 or 0.004 or 0.008 or 0.016, weight_decay fixed'}
    basis: 0404397302d3eaee
    test_images: 720131283f1f3d13
    replaces: {train.lr: 0.002}
    train: {lr: 0.016}
  - cell: {dataset: PACS at 32 px, partition: natural, architecture: nano ResNet, algorithm: FedBN}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.0005 or 0.001 or 0.002 or 0.004 or 0.008 or 0.016, weight_decay fixed'}
    basis: 8a294f936120e48a
    test_images: 720131283f1f3d13
    replaces: {train.lr: 0.002}
    train: {lr: 0.016}
  - cell: {dataset: PACS at 32 px, partition: natural, architecture: nano ViT, algorithm: FedAvg}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.0005 or 0.001 or 0.002 or 0.004 or 0.008 or 0.016, weight_decay fixed'}
    basis: 3a56fda2d17cb15a
    test_images: 720131283f1f3d13
    replaces: {train.lr: 0.002}
    train: {lr: 0.002}
  - cell: {dataset: PACS at 32 px, partition: natural, architecture: nano ViT, algorithm: FedBN}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.0005 or 0.001 or 0.002 or 0.004 or 0.008 or 0.016, weight_decay fixed'}
    basis: 914bc9e2c83b77ff
    test_images: 720131283f1f3d13
    replaces: {train.lr: 0.002}
    train: {lr: 0.002}
  - cell: {dataset: PACS at 32 px, partition: natural, architecture: nano Swin, algorithm: FedAvg}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.0005 or 0.001 or 0.002 or 0.004 or 0.008 or 0.016, weight_decay fixed'}
    basis: 691493c957aafc01
    test_images: 720131283f1f3d13
    replaces: {train.lr: 0.002}
    train: {lr: 0.004}
  - cell: {dataset: PACS at 32 px, partition: natural, architecture: nano Swin, algorithm: FedBN}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.0005 or 0.001 or 0.002 or 0.004 or 0.008 or 0.016, weight_decay fixed'}
    basis: 4fccaad901dacd9a
    test_images: 720131283f1f3d13
    replaces: {train.lr: 0.002}
    train: {lr: 0.004}
  - cell: {dataset: PACS at 32 px, partition: natural, architecture: nano ConvNeXt, algorithm: FedAvg}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.0005 or 0.001 or 0.002 or 0.004 or 0.008 or 0.016, weight_decay fixed'}
    basis: f51cbc363800599e
    test_images: 720131283f1f3d13
    replaces: {train.lr: 0.002}
    train: {lr: 0.002}
  - cell: {dataset: PACS at 32 px, partition: natural, architecture: nano ConvNeXt, algorithm: FedBN}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.0005 or 0.001 or 0.002 or 0.004 or 0.008 or 0.016, weight_decay fixed'}
    basis: 6913507c3993ffb0
    test_images: 720131283f1f3d13
    replaces: {train.lr: 0.002}
    train: {lr: 0.002}
  - cell: {dataset: PACS at 32 px, partition: natural, architecture: nano FedConv, algorithm: FedAvg}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.0005 or 0.001 or 0.002 or 0.004 or 0.008 or 0.016, weight_decay fixed'}
    basis: d278ab5f8d7b2154
    test_images: 720131283f1f3d13
    replaces: {train.lr: 0.002}
    train: {lr: 0.004}
  - cell: {dataset: PACS at 32 px, partition: natural, architecture: nano FedConv, algorithm: FedBN}
    budget: {trials: 6, rounds: 20, terms: 'lr 0.0005 or 0.001 or 0.002 or 0.004 or 0.008 or 0.016, weight_decay fixed'}
    basis: 01a2c92895b2e973
    test_images: 720131283f1f3d13
    replaces: {train.lr: 0.002}
    train: {lr: 0.004}
