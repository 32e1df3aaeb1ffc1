# All of Zhang et al. 2017, with its models, preprocessing and recipe. Meant for a GPU.
data: {source: cifar10, image_size: 32}
split: {train: 0.72, val: 0.08, test: 0.2}
model: {name: inception, crop: 28, standardize: image}
train:
  {optimizer: sgd, lr: 0.1, schedule: exponential, warmup: 0, weight_decay: 0, batch_size: 128,
   max_epochs: 100, patience: 20, label_smoothing: 0}
memorize: {rows: 50000, max_epochs: 100}
studies:
  randomization: {models: [inception, alexnet, mlp1], rows: 50000, max_epochs: 100, seeds: 3}
  zhang_table: {models: [inception, inception_no_bn, alexnet, mlp3, mlp1], max_epochs: 100, seeds: 3}
  learning_order: {rows: 50000, max_epochs: 60}
  min_norm: {}
  label_errors: {max_epochs: 20}
