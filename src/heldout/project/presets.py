"""Presets: a few values laid over the defaults, written out as a whole, commented `params.yaml`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq

from heldout.config.base import Settings
from heldout.config.data import USER_SOURCES
from heldout.config.loading import load_params
from heldout.config.params import Params
from heldout.core import paths
from heldout.core.errors import UserError, suggest_name
from heldout.core.files import back_up, format_yaml, read_yaml, write_text
from heldout.project import template_files

_PRESETS = Path("pipeline/presets")
_COMMENT_COLUMN = 28


def read_preset(name: str) -> dict[str, Any]:
    """The project's preset of this name, or else the package's."""
    directories = (template_files.DIRECTORY / _PRESETS, _PRESETS)
    files = {file.stem: file for directory in directories for file in directory.glob("*.yaml")}
    if name not in files:
        raise UserError(f"There is no preset {name}; {suggest_name(name, files)}")
    return dict(read_yaml(files[name]))


def merge_preset(preset: Mapping[str, Any], **sections: Mapping[str, Any]) -> Params:
    """A preset, with other values for some keys of its sections."""
    merged = {name: {**preset.get(name, {}), **values} for name, values in sections.items()}
    return Params.parse({**preset, **merged})


def switch_preset(name: str) -> Path:
    """Rewrite `params.yaml` as a preset, and return the backup of the old file."""
    preset, current = read_preset(name), read_yaml(paths.PARAMS) or {}
    data, split = current.get("data") or {}, current.get("split") or {}
    if data.get("source") in USER_SOURCES:  # the user's data and split are never a preset's
        preset |= {"data": {}, "split": {}}
    else:
        split = {"seed": split.get("seed", 0)}
        data = {key: data[key] for key in ("path", "mirrors") if key in data}
        data["source"] = preset.get("data", {}).get("source", "folder")
    params = merge_preset(preset, data=data, split=split, cluster=current.get("cluster") or {})
    return _replace_params(render_params(params))


def complete_params() -> Params:
    """Add new keys to `params.yaml`, keeping its comments, and make an outer data path absolute."""
    params, document = load_params(), YAML().load(paths.PARAMS.read_bytes())
    if ".." in Path(params.data.path).parts:
        document["data"]["path"] = Path(params.data.path).resolve().as_posix()
    for section, defaults in _add_comments(params).items():
        document.setdefault(section, defaults)
        for key in defaults if isinstance(defaults, CommentedMap) else ():
            document[section].setdefault(key, defaults[key])
    if document != read_yaml(paths.PARAMS):
        _replace_params(format_yaml(document))
    return load_params()


def _replace_params(text: str) -> Path:
    backup = back_up(paths.PARAMS, paths.get_backup_directory())
    write_text(paths.PARAMS, text)
    return backup


def render_params(params: Params) -> str:
    """Every key with its value and its description."""
    return format_yaml(_add_comments(params))


def _add_comments(settings: Settings) -> CommentedMap:
    section = CommentedMap()
    for name, value in settings:
        if isinstance(value, Settings):
            section[name] = _add_comments(value)
        else:
            section[name] = _to_yaml_value(value)
            description = type(settings).model_fields[name].description
            section.yaml_add_eol_comment(description, name, _COMMENT_COLUMN)
    return section


def _to_yaml_value(value: object) -> object:
    if isinstance(value, dict):
        return {name: _to_yaml_value(inner) for name, inner in value.items()}
    if isinstance(value, tuple | list):
        inline = CommentedSeq(map(_to_yaml_value, value))
        inline.fa.set_flow_style()
        return inline
    return value
