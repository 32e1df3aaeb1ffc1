seed: 0                     # of training
data:
  source: mnist-5k          # mnist-5k, mnist, fashion-mnist, cifar10, cifar100, folder or table
  path: data/input          # your directory; or archives, to use in place of a download
  mirrors: []               # URLs to download from, in place of the official ones
  exclude: []               # glob patterns of files and directories to leave out
  task: classification      # classification or regression
  table: null               # for table: its path relative to data.path, or a list of tables
  file_column: file         # for table: the column of file names, or one for each table
  target_column: target     # a column, directory:N or name:N; or a list (annotators, one-hot, or quantities)
  group_column: null        # images with one value here stay in one split
  site_column: null         # the lab or camera of each image, for split.test_sites
  split_column: null        # the column that marks train, validation and test
  validation_as_test: false # use the published validation split as the test set
  extra_columns: {}         # for table: further targets, as column: task
  decimal: null             # for table: the decimal mark, where the numbers are ambiguous
  encoding: null            # for table: null reads UTF-8, UTF-16 and Windows-1252
  group_pattern: null       # a regular expression: the group within a file's name
  image_size: 64            # for folder and table: the side in pixels
  bands: []                 # the 1 to 3 bands or pages of a TIFF to use
  bit_depth: null           # bits used in 16-bit files; null finds it from training images
  max_skipped: 0.05         # stop if a larger fraction of the examples is unusable
split:
  seed: 0                   # a new value draws a new test set
  train: 0.6                # fraction of the rows to train on
  val: 0.2                  # fraction to validate on
  test: 0.2                 # fraction to test on, unless the source has a test set
  test_groups: []           # names of the groups to test on
  test_sites: []            # values of data.site_column to test on
  find_duplicates: true     # group near duplicates, bursts and video frames
  find_rotations: true      # group copies that were rotated about their center
  find_keypoints: true      # group crops and overlapping views by keypoint matches
  find_names: true          # group by a shared part of the file name, if images agree
  find_sequences: true      # group consecutive photos, by file number or EXIF time
  use_backbone: true        # test names and sequences on pretrained features too
augment:
  flip: false               # mirror half of the images; never digits
  shift: 0.07               # largest shift, as a fraction of the side, in whole pixels
  scale: 0.1                # zoom by 1 - scale to 1 + scale; zooming in crops
  rotation: 10.0            # largest rotation, in degrees
  shear: 0.0                # largest shear, in degrees
  brightness: 0.0           # scale brightness by 1 - this to 1 + this
  contrast: 0.0             # the same for contrast
  colour: 0.0               # the same for saturation
  copies: 0                 # 0 resamples each epoch; k trains on k + 1 fixed copies
model:
  name: cnn                 # a built-in family, torchvision:NAME, timm:NAME or module:function
  width: 16                 # channels of the first layer, or units of a hidden one
  depth: 2                  # blocks, or hidden layers
  dropout: 0.0              # dropout probability
  standardize: dataset      # by the mean and deviation of the training rows (dataset) or of each image (image)
  crop: 0                   # the model sees a central square of this side; 0 is the whole image
  mirror: false             # average each prediction with that of the mirrored image
  pretrained: false         # for torchvision and timm: start from published weights
  weights: null             # a safetensors file to use in place of their download
  tune: all                 # layers to train: all, last_few or last
  head: gradient            # for pretrained: solve a linear or kernel head, the better (auto), or gradient
  resolution: auto          # for torchvision and timm: the input side; auto selects it on training rows
  files: pipeline/models    # the file or directory of your own model code or weights
train:
  optimizer: adamw          # adamw, sgd or muon
  lr: 0.015                 # the peak learning rate
  backbone_lr: null         # the peak rate below the last layer; null is lr, lowered for pretrained weights
  momentum: 0.9             # for sgd and muon; AdamW's first beta
  weight_decay: 0.1         # on weight matrices, not on biases or norms
  schedule: linear          # linear or cosine to zero, exponential (0.95 an epoch), or constant
  warmup: 0.1               # fraction of the steps over which the rate rises
  batch_size: 64            # rows per step
  max_epochs: 16            # maximum number of epochs, and the length of the schedule
  patience: 8               # stop after this many epochs without improvement; null keeps the last epoch
  monitor: error            # the validation metric that selects the best epoch
  label_smoothing: 0.2      # fraction of each label spread over all classes
  class_weights: false      # weigh each class equally in the training loss
  device: auto              # auto, cpu, cuda, cuda:N or mps
  precision: auto           # auto uses bf16 where it is native; or fp32
  threads: null             # for the train stage; null uses every core
memorize:
  rows: 3000                # train on at most so many rows
  max_epochs: 40            # maximum number of epochs for fitting the random labels
  fitted: 0.01              # the training error at which the labels count as fitted
studies:                    # name: options; each becomes the stage study@NAME
  learning_curve:
    points: 3
    seeds: 2
cluster:
  address: null             # a Ray cluster to spread the studies' runs over
  workers: null             # at most so many local workers; null fills the machine
