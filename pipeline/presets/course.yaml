# Every study, on digits that need no download.
data: {source: mnist-5k}
augment: {shift: 0.07, scale: 0.1, rotation: 10}
train: {max_epochs: 10}
studies:
  theory: {}
  learning_curve: {}
  capacity: {}
  double_descent: {max_epochs: 200}
  regularizers: {}
  cross_validation: {folds: 4, grid: {train.lr: [0.0006, 0.006]}}
  transfer: {}
  multitask: {tasks: 3}
  randomization: {}
  zhang_table: {max_epochs: 15}
  learning_order: {max_epochs: 20}
  min_norm: {}
  label_errors: {}
  certificate: {}
