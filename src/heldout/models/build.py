"""Network construction from `ModelParams`."""

from collections.abc import Callable
from functools import partial

import torch
from torch import nn

from heldout.config.model import ModelParams
from heldout.core.errors import UserError, suggest_name
from heldout.data.dataset import Schema
from heldout.models import custom
from heldout.models.alexnet import build_alexnet
from heldout.models.cnn import build_cnn
from heldout.models.dense import build_linear, build_mlp
from heldout.models.fastnet import FastNet
from heldout.models.hog import HogFeatures
from heldout.models.inception import build_inception
from heldout.models.network import Network, Shape, Standardize
from heldout.models.pretrained import build_library_model

FAMILIES: dict[str, Callable[[ModelParams, Shape], nn.Module]] = {
    "linear": build_linear,
    "mlp": build_mlp,
    "cnn": build_cnn,
    "fastnet": FastNet,
    "edges": HogFeatures,
    "alexnet": build_alexnet,
    "inception": build_inception,
    "inception_no_bn": partial(build_inception, norm=False),
}
"""Each builds a body, which maps standardized images to rows of features."""


def build_network(
    params: ModelParams,
    schema: Schema,
    builder: custom.Builder | None = None,
    load_weights: bool = True,
    is_legacy: bool = False,
) -> Network:
    """Return an untrained network for the images and targets of `schema`.

    Args:
        params: The `model` section.
        schema: The image shape and the heads.
        builder: Builds a custom model, in place of the file that `params.name` names.
        load_weights: Whether a pretrained backbone reads its weights.
        is_legacy: Whether to build the architecture that heldout's first release saved.
    """
    height, width, channels = schema.shape
    if params.crop > min(height, width):
        raise UserError(f"model.crop: {params.crop} is more than the images' side. Lower it.")
    shape = (channels, params.crop or height, params.crop or width)
    standardize = Standardize(params, channels)
    if params.is_pretrained and not params.library:
        raise UserError(f"model.pretrained: {params.name} has no published weights. Set it false.")

    head: nn.Module
    if custom.is_custom(params.name):
        body, head = _build_custom(params, shape, schema.outputs, builder), nn.Identity()
    else:
        if params.library:
            load_weights &= params.is_pretrained
            published = build_library_model(params, shape, load_weights, is_legacy)
            body, feature_count = published.backbone, published.backbone.feature_count
            if params.is_pretrained:
                standardize.use_published(published.mean, published.std)
        elif params.name in FAMILIES:
            body = FAMILIES[params.name](params, shape)
            [feature_count] = _get_output_shape(body, shape)
        else:
            raise UserError(f"model.name: unknown model; {suggest_name(params.name, FAMILIES)}")
        head = nn.Linear(feature_count, schema.outputs)
    return Network(params, standardize, body, head, schema.outputs)


def _get_output_shape(body: nn.Module, shape: Shape) -> tuple[int, ...]:
    with torch.no_grad():
        return tuple(body.eval()(torch.zeros(2, *shape)).shape[1:])


def _build_custom(
    params: ModelParams, shape: Shape, outputs: int, builder: custom.Builder | None
) -> nn.Module:
    if params.dropout:
        raise UserError(f"model.dropout: set it to 0, and put dropout into {params.name} itself.")
    builder = builder or custom.load_builder(params.name, custom.find_source_file(params.name))
    contract = f"model.name: {params.name}(shape, outputs) must return a module that maps"
    contract += f" images of shape {shape} to {outputs} outputs"
    try:
        body = _CustomBody(builder(shape, outputs))
        output_shape = _get_output_shape(body, shape)
    except (TypeError, AttributeError, RuntimeError) as error:
        raise UserError(f"{contract}: {error}") from None
    if output_shape != (outputs,):
        raise UserError(f"{contract}, not to {output_shape}.")
    return body


class _CustomBody(nn.Module):
    """Wraps a custom network, which may call `view` and so must not be given channels-last."""

    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        outputs = self.net(images.clone(memory_format=torch.contiguous_format))
        if isinstance(outputs, tuple | list):  # GoogLeNet's auxiliary outputs follow the main one
            outputs = outputs[0]
        if not isinstance(outputs, torch.Tensor):
            raise UserError(
                f"model.name: the module must return one tensor, not {type(outputs).__name__}."
            )
        return outputs


def move_to_device(network: Network, device: torch.device) -> Network:
    """Move a network to its device, channels-last where that is known to be safe."""
    if not isinstance(network.body, _CustomBody):
        network.to(memory_format=torch.channels_last)
    return network.to(device)
