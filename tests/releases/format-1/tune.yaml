plugins: [plugin.py]
datasets: [stripes]
architectures: [lenet]
algorithms: [fedavg, median]
target: 0.5
train: {rounds: 4, clients_per_round: 2, batch_size: 8, lr: 0.05}
