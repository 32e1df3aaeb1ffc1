data: {source: mnist}
augment: {shift: 0.07}
train: {optimizer: muon, lr: 0.01, weight_decay: 0.05, batch_size: 128, max_epochs: 10}
studies:
  learning_curve: {}
