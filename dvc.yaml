# Each stage lists the source that it imports, so a change reruns only what it can affect.
# `heldout init` replaces those deps by a version stamp, and keeps the private outputs out of git.
# Every output is one file, because DVC deletes an output directory with all that is in it.
stages:
  download:
    cmd: python -m pipeline.download
    params:
      - data
    deps:
      - ${data.path}
      - pipeline/download.py
      - src/heldout/core
      - src/heldout/config
      - src/heldout/metrics
      - src/heldout/data
      - src/heldout/stages/__init__.py
      - src/heldout/stages/download.py
      - src/heldout/stages/guard.py
    outs:
      - data/raw/description.json
      - data/raw/extras.npz
      - data/raw/images.npy
      - data/raw/targets.npy
      - data/raw/ids.npy
      - data/raw/groups.npy
      - data/raw/given.npy
      - data/raw/group_names.npy
      - data/raw/fingerprints.npy
      - data/raw/contents.npy
      - data/raw/sketches.npy
      - data/raw/deep_rows.npy
      - data/raw/deep_images.npy
      - data/raw/deep_peaks.npy
      - data/raw/agreement.npy
      - data/raw/skipped.npy
      # Persisting disables the run cache, whose key misses the data in a temporary copy.
      - reports/ledger.csv: {persist: true}

  split:
    cmd: python -m pipeline.split
    params:
      - data
      - split
    deps:
      - data/raw
      - pipeline/split.py
      - src/heldout/core
      - src/heldout/config
      - src/heldout/metrics
      - src/heldout/data
      - src/heldout/models
      - src/heldout/inference
      - src/heldout/stages/__init__.py
      - src/heldout/stages/guard.py
      - src/heldout/stages/split.py
    outs:
      - data/dev/description.json
      - data/dev/extras.npz
      - data/dev/images.npy
      - data/dev/targets.npy
      - data/dev/ids.npy
      - data/dev/groups.npy
      - data/dev/is_val.npy
      - data/test/description.json
      - data/test/extras.npz
      - data/test/images.npy
      - data/test/targets.npy
      - data/test/ids.npy
      - data/test/groups.npy
      - data/test/fingerprints.npy
      - data/split.csv
      - reports/duplicates.csv: {cache: false}  # private
      - reports/groups.csv: {cache: false}  # private
      - reports/shortcuts.json: {cache: false}
      - reports/findings/split.json: {cache: false}  # private

  augment:
    cmd: python -m pipeline.augment
    params:
      - augment
    deps:
      - data/dev
      - pipeline/augment.py
      - src/heldout/core
      - src/heldout/config
      - src/heldout/metrics
      - src/heldout/data
      - src/heldout/models
      - src/heldout/training
      - src/heldout/stages/__init__.py
      - src/heldout/stages/augment.py
      - src/heldout/stages/guard.py
    outs:
      - data/augment.json
      - reports/augment.png: {cache: false}  # private

  train:
    cmd: python -m pipeline.train
    params:
      - seed
      - model
      - train
    deps:
      - data/dev
      - data/augment.json
      - ${model.files}
      - pipeline/train.py
      - src/heldout/core
      - src/heldout/config
      - src/heldout/theory
      - src/heldout/metrics
      - src/heldout/data
      - src/heldout/models
      - src/heldout/inference
      - src/heldout/tracking
      - src/heldout/training
      - src/heldout/execution
      - src/heldout/studies
      - src/heldout/evaluation
      - src/heldout/stages/__init__.py
      - src/heldout/stages/guard.py
      - src/heldout/stages/train.py
    outs:
      - models/MLmodel
      - models/model.safetensors
      - models/backbone.safetensors
      - models/architecture.py
      - models/python_env.yaml
      - models/requirements.txt
      - data/val_outputs.npz
      - reports/val_predictions.csv
      # Persisting disables the run cache, so that a restored model cannot keep another's test score.
      - data/runs/train.json: {persist: true}
      - reports/numerics.json: {cache: false}
      - reports/curves.csv: {cache: false}
      - reports/findings/train.json: {cache: false}  # private
    metrics:
      - reports/train.json: {cache: false}

  memorize:
    cmd: python -m pipeline.memorize
    params:
      - seed
      - model
      - memorize
      - train.optimizer
      - train.lr
      - train.backbone_lr
      - train.momentum
      - train.schedule
      - train.warmup
      - train.batch_size
      - train.device
      - train.precision
    deps:
      - data/dev
      - ${model.files}
      - pipeline/memorize.py
      - src/heldout/core
      - src/heldout/config
      - src/heldout/theory
      - src/heldout/metrics
      - src/heldout/data
      - src/heldout/models
      - src/heldout/inference
      - src/heldout/tracking
      - src/heldout/training
      - src/heldout/execution
      - src/heldout/studies
      - src/heldout/stages/__init__.py
      - src/heldout/stages/guard.py
      - src/heldout/stages/memorize.py
    outs:
      - data/runs/memorize.json
      - reports/findings/memorize.json: {cache: false}  # private
    metrics:
      - reports/memorize.json: {cache: false}

  study:
    foreach: ${studies}
    do:
      cmd: python -m pipeline.study ${key}
      params:
        - seed
        - model
        - train
        - studies.${key}
      deps:
        - data/dev
        - data/augment.json
        - ${model.files}
        - pipeline/study.py
        - src/heldout/core
        - src/heldout/config
        - src/heldout/theory
        - src/heldout/metrics
        - src/heldout/data
        - src/heldout/models
        - src/heldout/inference
        - src/heldout/tracking
        - src/heldout/training
        - src/heldout/execution
        - src/heldout/studies
        - src/heldout/stages/__init__.py
        - src/heldout/stages/guard.py
        - src/heldout/stages/study.py
        - pipeline/studies
      outs:
        - data/runs/study-${key}.json
        - reports/studies/${key}.json: {cache: false}  # private
        - reports/studies/${key}.csv: {cache: false}  # private

  evaluate:
    cmd: python -m pipeline.evaluate
    params:
      - split.test_sites
      - train.device
      - train.precision
    deps:
      - data/test
      - models/model.safetensors
      - models/backbone.safetensors
      - models/architecture.py
      - data/val_outputs.npz
      - data/runs/train.json
      - records
      - reports/shortcuts.json
      - pipeline/evaluate.py
      - src/heldout/core
      - src/heldout/config
      - src/heldout/theory
      - src/heldout/metrics
      - src/heldout/data
      - src/heldout/models
      - src/heldout/inference
      - src/heldout/tracking
      - src/heldout/evaluation
      - src/heldout/stages/__init__.py
      - src/heldout/stages/evaluate.py
      - src/heldout/stages/guard.py
    outs:
      - data/scores.json
      - data/runs/evaluate.json
      - reports/findings/evaluate.json: {cache: false}  # private
      - reports/test_predictions.csv
      - reports/confusion.csv: {cache: false}
      - reports/verdict.json: {cache: false}
    metrics:
      - reports/test.json: {cache: false}

  report:
    cmd: python -m pipeline.report
    params:
      - seed
      - data
      - split
      - augment
      - model
      - train
      - memorize
      - studies
    deps:
      - data/scores.json
      - reports/augment.png
      - reports/findings
      - reports/studies
      - pipeline/report.py
      - src/heldout/core
      - src/heldout/config
      - src/heldout/reporting
      - src/heldout/stages/__init__.py
      - src/heldout/stages/guard.py
      - src/heldout/stages/report.py
    outs:
      - reports/index.html: {cache: false}  # private
      - reports/figures/.digests.json: {cache: false, persist: true}

plots:
  - Error by epoch:
      x: epoch
      y:
        reports/curves.csv: [train_error, val_error]
  - Loss by epoch:
      x: epoch
      y:
        reports/curves.csv: [train_loss, val_loss]
