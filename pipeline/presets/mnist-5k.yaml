# 5,000 digits that need no download.
data: {source: mnist-5k}
augment: {shift: 0.07, scale: 0.1, rotation: 10}
model: {width: 16}
train: {lr: 0.015, weight_decay: 0.1, max_epochs: 16, label_smoothing: 0.2}
studies:
  learning_curve: {points: 3, seeds: 2}
