plugins: [plugin.py]
datasets:
  - {name: stripes, partition: {name: file, path: partition.json}}
architectures:
  - lenet
  - {name: lenet, trainable: false, pretrained: start.safetensors}
algorithms: [fedavg, fedbn, fedprox+yogi, median]
target: 0.5
train: {rounds: 4, clients_per_round: 2, batch_size: 8, lr: 0.05}
