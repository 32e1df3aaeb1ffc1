"""Backbones from timm and torchvision, with or without their published weights."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from safetensors.torch import load_file
from torch import Tensor, nn

from heldout.config.model import ModelParams
from heldout.core.errors import UserError, suggest_name
from heldout.models.backbone import Backbone, wrap_network
from heldout.models.network import Shape

_MIN_SIDE = 32
_IMAGENET_CLASS_COUNT = 1000
_AUXILIARY_HEADS = ("aux1", "aux2", "AuxLogits")


@dataclass(frozen=True)
class LibraryModel:
    """A backbone, and the input statistics of its published weights."""

    backbone: Backbone
    mean: tuple[float, ...]
    std: tuple[float, ...]


def build_library_model(
    params: ModelParams, shape: Shape, load_weights: bool, is_legacy: bool = False
) -> LibraryModel:
    """Build `timm:NAME` or `torchvision:NAME` at the supported side nearest `params.resolution`.

    Args:
        params: With `resolution: auto`, the requested side is that of the images.
        shape: The shape of the input images.
        load_weights: Whether to read `params.weights`, or else to download the weights.
        is_legacy: Whether to build the architecture that heldout's first release saved.
    """
    build = _build_timm_model if params.library == "timm" else _build_torchvision_model
    side = params.fixed_resolution or max(shape[1:])
    return build(params.name.partition(":")[2], params, shape, side, load_weights, is_legacy)


def _build_timm_model(
    name: str, params: ModelParams, shape: Shape, side: int, load_weights: bool, is_legacy: bool
) -> LibraryModel:
    import timm

    if not timm.is_model(name):
        raise UserError(f"model.name: timm has no {name}; {suggest_name(name, timm.list_models())}")
    try:
        published = timm.get_pretrained_cfg(name, allow_unregistered=True)
    except RuntimeError as error:  # an unknown tag
        raise UserError(f"model.name: {error}") from None
    net: Any
    if load_weights:
        with _explain_load_errors(params):
            file = params.weights or _find_downloaded_weights(published)
            overlay = {"state_dict": load_file(file)} if file else None
            net = timm.create_model(name, True, pretrained_cfg_overlay=overlay, num_classes=0)
    else:
        net = timm.create_model(name, num_classes=0)

    config = timm.data.resolve_model_data_config(net)  # type: ignore[attr-defined,no-untyped-call]
    published_side = config["input_size"][-1]
    is_resizable = hasattr(net, "set_input_size") and hasattr(net, "num_prefix_tokens")
    if is_legacy:
        is_resizable = bool(
            re.match(r"(vit_(tiny|small|base|large|huge|giant)|deit).*_patch", name)
        )
    if is_resizable and hasattr(net.patch_embed, "feat_ratio"):
        # A resampled position embedding spares small images the cost of the published size.
        sides = [_round_to_patches(side, net.patch_embed.feat_ratio())]
        net.set_input_size(img_size=(sides[0], sides[0]))
    elif net.pretrained_cfg.get("fixed_input_size"):
        sides = [published_side]
    else:
        min_side = (net.pretrained_cfg.get("min_input_size") or [0])[-1]
        sides = [max(side, min_side, _MIN_SIDE), published_side]
    interpolation = "bilinear" if config["interpolation"] == "bilinear" else "bicubic"
    backbone = _wrap(params.name, net, shape, sides, None if is_legacy else interpolation)
    return LibraryModel(backbone, config["mean"], config["std"])


def _round_to_patches(side: int, patch_size: int) -> int:
    return max(2, round(side / patch_size)) * patch_size


def _find_downloaded_weights(published: Any) -> str | None:
    """Look in the Hugging Face cache, which timm would revalidate with a request each time."""
    from huggingface_hub import try_to_load_from_cache

    if not published or not published.hf_hub_id or published.hf_hub_filename:
        return None
    file = try_to_load_from_cache(published.hf_hub_id, "model.safetensors")
    return file if isinstance(file, str) else None


def _build_torchvision_model(
    name: str, params: ModelParams, shape: Shape, side: int, load_weights: bool, is_legacy: bool
) -> LibraryModel:
    from torchvision import models

    if name not in (known := models.list_models(models)):
        raise UserError(f"model.name: torchvision has no {name}; {suggest_name(name, known)}")
    weights = models.get_model_weights(name).DEFAULT
    transform = weights.transforms()
    sides = [max(side, *weights.meta["min_size"], _MIN_SIDE), transform.crop_size[0]]
    patch_size = int(name.rpartition("_")[2]) if name.startswith("vit_") and not is_legacy else 0
    options: dict[str, object] = {}
    if name in ("googlenet", "inception_v3"):
        options = {"init_weights": True, "transform_input": True, "aux_logits": False}
    elif patch_size:
        sides = [_round_to_patches(side, patch_size)]
        options = {"image_size": sides[0]}
    net = models.get_model(name, **options)

    # SqueezeNet's classifier is a convolution, which the first release kept.
    classifier_types = (nn.Linear,) if is_legacy else (nn.Linear, nn.Conv2d)
    dropped = list(_AUXILIARY_HEADS)
    for path, layer in list(net.named_modules()):
        if isinstance(layer, classifier_types) and len(layer.weight) == _IMAGENET_CLASS_COUNT:
            net.set_submodule(path, nn.Identity())
            dropped.append(path)
    if load_weights:
        with _explain_load_errors(params):
            state = load_file(params.weights) if params.weights else weights.get_state_dict()
            if patch_size:
                state = models.vision_transformer.interpolate_embeddings(
                    sides[0], patch_size, state
                )
            _load_body(net, state, tuple(f"{path}." for path in dropped))

    interpolation = None if is_legacy else transform.interpolation.value
    backbone = _wrap(params.name, net, shape, sides, interpolation)
    return LibraryModel(backbone, tuple(transform.mean), tuple(transform.std))


def _load_body(net: nn.Module, stored: dict[str, Tensor], dropped: tuple[str, ...]) -> None:
    """Load all of `stored` except the keys with a prefix in `dropped`."""
    # Starting from the network's own state keeps the version metadata that MNASNet requires.
    state = net.state_dict()
    # DenseNet's published keys have `norm.1` where the modules are named `norm1`.
    names = {name.replace(".", ""): name for name in state}
    for name in names.values():
        if not name.endswith("num_batches_tracked"):
            del state[name]
    for name, tensor in stored.items():
        if not name.startswith(dropped):
            state[names.get(name.replace(".", ""), name)] = tensor
    net.load_state_dict(state)


def _wrap(
    name: str, net: nn.Module, shape: Shape, sides: list[int], interpolation: str | None
) -> Backbone:
    if interpolation is None:  # the first release used the smallest of these that worked
        side = max(shape[1:])
        sides = [side, *(larger for larger in (32, 64, 96) if larger > side), sides[-1]]
    return wrap_network(name, net, shape, sides, interpolation)


@contextmanager
def _explain_load_errors(params: ModelParams) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each hub client has its own exception types
        reason = " ".join(str(error).split())[:240]
        if params.weights:
            raise UserError(
                f"model.weights: {params.weights} is not a safetensors file of {params.name} "
                f"({reason})."
            ) from None
        raise UserError(
            f"The pretrained weights of {params.name} could not be downloaded ({reason}). Save "
            f"them as a safetensors file in {params.files} and name it in model.weights."
        ) from None
