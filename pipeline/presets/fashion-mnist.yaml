data: {source: fashion-mnist}
augment: {flip: true}
model: {name: fastnet, width: 24, depth: 3, mirror: true}
train: {optimizer: muon, lr: 0.01, weight_decay: 0.1, batch_size: 256, max_epochs: 4}
studies:
  learning_curve: {}
