# `fedbench tune` wrote this, and will overwrite it. Run it with `fedbench sweep`.
name: tune-tuned
root: ..
plugins: [plugin.py]
datasets: [stripes]
architectures: [lenet]
algorithms: [fedavg, median]
target: 0.5
train: {rounds: 4, clients_per_round: 2, batch_size: 8, lr: 0.05}
tuned:
  objective: accuracy
  mode: full
  seed: 1000
  entries:
  - cell: {dataset: stripes, partition: natural, architecture: lenet, algorithm: fedavg}
    budget: {trials: 2, rounds: 4}
    basis: bb08dd97869c14ef
    train: {lr: 0.134, weight_decay: 0.00115}
  - cell: {dataset: stripes, partition: natural, architecture: lenet, algorithm: median}
    budget: {trials: 2, rounds: 4}
    basis: 4c47658aa9c4d3ac
    train: {lr: 0.134, weight_decay: 0.00115}
    algorithm: {gain: 0.734}
