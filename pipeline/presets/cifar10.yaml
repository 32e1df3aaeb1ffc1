# After Jordan 2024: a whitening first layer, identity initialization, Muon, alternating flips,
# label smoothing, and predictions averaged over both mirror images. Meant for a GPU.
data: {source: cifar10, image_size: 32}
split: {train: 0.72, val: 0.08, test: 0.2}
augment: {flip: true, shift: 0.0625}
model: {name: fastnet, width: 64, depth: 3, mirror: true}
train:
  {optimizer: muon, lr: 0.02, momentum: 0.8, weight_decay: 0.1, batch_size: 500, max_epochs: 8,
   label_smoothing: 0.2}
