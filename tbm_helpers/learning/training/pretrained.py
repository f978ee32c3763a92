"""MobileNet and Xception with ImageNet weights. Neither runs without its weights."""

import re
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tbm_helpers.errors import InputError
from tbm_helpers.learning.slices import SliceSet
from tbm_helpers.learning.training.backend import keras

MOBILENET_ON_HUB = "timm/mobilenetv2_100.ra_in1k"
FILES = {
    "mobilenet": "mobilenetv2_100.ra_in1k/model.safetensors",
    "xception": "xception_weights_tf_dim_ordering_tf_kernels_notop.h5",
}
# Halving 97 or 225 always leaves an odd side, where Keras pads exactly as PyTorch did when MobileNet was trained.
SMALL_SIDE, LARGE_SIDE = 97, 225
SILENT_SECONDS = 20  # after which a server counts as out of reach
IMAGENET_MEAN, IMAGENET_SD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def mobilenet(weights: str, side: int, top: bool = False) -> keras.Model:
    """Keras' MobileNetV2 holding timm's weights, for RGB from -1 to 1. `top` keeps the ImageNet classifier."""
    from safetensors.numpy import load_file

    inputs = keras.Input((side, side, 3))
    scaled = keras.layers.Rescaling(list(0.5 / IMAGENET_SD), list((0.5 - IMAGENET_MEAN) / IMAGENET_SD))(inputs)
    network = keras.applications.MobileNetV2(input_tensor=scaled, weights=None, include_top=top)
    stored = load_file(weights)
    for layer, name in zip((layer for layer in network.layers if layer.weights), _timm_layers(stored), strict=False):
        values = stored[f"{name}.weight"]
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.epsilon = 1e-5
            layer.set_weights([values, *(stored[f"{name}.{part}"] for part in ("bias", "running_mean", "running_var"))])
        elif isinstance(layer, keras.layers.Dense):
            layer.set_weights([values.T, stored[f"{name}.bias"]])
        else:
            layer.set_weights([values.transpose((2, 3, 0, 1) if name.endswith("_dw") else (2, 3, 1, 0))])
    return network


def _timm_layers(stored: dict[str, np.ndarray]) -> list[str]:
    """timm's names for the layers that have weights, in the order that an image meets them."""
    blocks = sorted({found.group() for name in stored if (found := re.match(r"blocks\.\d\.\d", name))})
    first = [f"blocks.0.0.{part}" for part in ("conv_dw", "bn1", "conv_pw", "bn2")]
    rest = [
        f"{block}.{part}" for block in blocks[1:] for part in ("conv_pw", "bn1", "conv_dw", "bn2", "conv_pwl", "bn3")
    ]
    return ["conv_stem", "bn1", *first, *rest, "conv_head", "bn2", "classifier"]


def xception(weights: str, side: int) -> keras.Model:
    """For RGB from -1 to 1. `weights` is Keras' file, or "imagenet" to let Keras fetch it."""
    return keras.applications.Xception(include_top=False, weights=weights, input_shape=(side, side, 3))


LOADERS: dict[str, Callable[[str, int], keras.Model]] = {"mobilenet": mobilenet, "xception": xception}


@dataclass(frozen=True)
class Backbone:
    name: str
    weights: str

    def extractor(self, slices: SliceSet) -> keras.Model:
        """From a slice to the mean of each channel of the last convolution. `layers[-2]` is the pretrained network."""
        side = SMALL_SIDE if slices.shape[0] <= SMALL_SIDE else LARGE_SIDE
        layers, inputs = keras.layers, keras.Input(slices.shape)
        x = layers.Resizing(side, side)(inputs)
        x = layers.Rescaling(2, -1)(x) if slices.recipe.pixels == "png" else x  # PNG pixels run from 0 to 1
        x = layers.Concatenate()([x[..., :1]] * 3)
        return keras.Model(inputs, layers.GlobalAveragePooling2D()(LOADERS[self.name](self.weights, side)(x)))


def find_backbones(source: str) -> tuple[list[Backbone], dict[str, str]]:
    """The backbones whose weights `source` (`hub`, a folder or `none`) has, and why each other one is left out."""
    if source == "none":
        return [], dict.fromkeys(LOADERS, "no pretrained weights were asked for; set weights to hub or to a folder")
    found, missing = [], {}
    for name, load in LOADERS.items():
        if source != "hub" and not Path(source, FILES[name]).is_file():
            missing[name] = f"the folder of weights has no {FILES[name]}"
            continue
        try:
            backbone = Backbone(name, _from_hub(name) if source == "hub" else str(Path(source, FILES[name])))
            with _time_limit():
                load(backbone.weights, SMALL_SIDE)
            found.append(backbone)
        except Exception as error:  # Keras reports a failed download as a bare Exception
            if source != "hub":
                raise InputError(
                    f"{Path(source, FILES[name])}: not {name}'s weights ({error}). Download it again."
                ) from error
            missing[name] = "its weights could not be downloaded; put them in a folder and set weights to it"
    return found, missing


@contextmanager
def _time_limit() -> Iterator[None]:
    """Keras' download has none, and a firewall that drops packets would hold a batch job for ever."""
    before = socket.getdefaulttimeout()
    socket.setdefaulttimeout(SILENT_SECONDS)
    try:
        yield
    finally:
        socket.setdefaulttimeout(before)


def _from_hub(name: str) -> str:
    from huggingface_hub import hf_hub_download

    return hf_hub_download(MOBILENET_ON_HUB, "model.safetensors") if name == "mobilenet" else "imagenet"
