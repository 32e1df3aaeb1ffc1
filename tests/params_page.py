"""`docs/params.md`, from the schema. Run this file to rewrite the page."""

import importlib
import json

from projects import REPOSITORY

from heldout.config.base import Settings
from heldout.config.params import Params
from heldout.studies.tools.catalog import list_studies

PAGE = REPOSITORY / "docs/params.md"
INTRODUCTION = """\
# Params

`params.yaml` is read as YAML 1.2, as DVC reads it: `1e-3` is a number. An unknown key, a wrong
type or a value out of range stops the stage with the key's name. The defaults below are the
schema's; a preset lays a few values over them.

| Preset | For |
|---|---|
| `mnist-5k` | The default: 5,000 digits that need no download |
| `mnist`, `fashion-mnist` | The full data sets, on a CPU |
| `cifar10` | A fast recipe after Jordan 2024, for a GPU; also for `data.source: cifar100` |
| `photos` | Your own images: a head solved on pretrained features |
| `small-images` | Your own images of at most 48 pixels: a CNN from scratch |
| `finetune` | Your own images: the pretrained network trained further, from the solved head |
| `course` | Every study, on the 5,000 digits |
| `zhang2017` | All of Zhang et al. 2017 on CIFAR-10, for a GPU |

`heldout preset NAME` rewrites `params.yaml` and keeps a numbered backup in `.heldout/backups/`.
In a project with your own data it changes the recipe and the studies, never `data` or `split`.
Otherwise it keeps `data.path`, `data.mirrors` and `split.seed`. `cluster` always stays. A file in
`pipeline/presets/` is a preset of your own.
"""


def rows(settings, prefix):
    for name, value in settings:
        if isinstance(value, Settings):
            yield from rows(value, f"{prefix}{name}.")
        else:
            meaning = type(settings).model_fields[name].description
            yield f"| `{prefix}{name}` | `{json.dumps(value)}` | {meaning} |"


def page():
    header = ["| Key | Default | Meaning |", "|---|---|---|"]
    lines = [INTRODUCTION, "## Keys", "", *header, *rows(Params(), "")]
    lines += ["", "## Options under `studies`", "", *header]
    for name, module in list_studies().items():
        lines += rows(importlib.import_module(module).Options(), f"{name}.")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
