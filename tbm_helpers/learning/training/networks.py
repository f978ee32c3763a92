"""The paper's networks. A network is a function from an input shape and a number of classes to a Keras model."""

from collections.abc import Iterable

import pandas as pd

from tbm_helpers import paper
from tbm_helpers.learning.training.backend import keras

Shape = tuple[int, ...]
Window = tuple[int, int]  # size, stride

FILTERS = (96, 256, 384, 384, 256)
# At Keras' 0.99 the running statistics lag so far behind a short fit that validation looks like chance.
NORM_MOMENTUM = 0.8


def _stack(name: str, shape: Shape, classes: int, convolutions: list[Window], pools: dict[int, Window]) -> keras.Model:
    """Five convolutions, of which those in `pools` are followed by batch normalisation and max pooling."""
    layers = keras.layers
    x = inputs = keras.Input(shape, name="slice")
    for n, (filters, (size, stride)) in enumerate(zip(FILTERS, convolutions, strict=True), start=1):
        padding = "valid" if n == 1 else "same"
        x = layers.Conv2D(filters, size, stride, padding, activation="relu", name=f"conv{n}")(x)
        if n in pools:
            x = layers.BatchNormalization(momentum=NORM_MOMENTUM, name=f"norm{n}")(x)
            x = layers.MaxPooling2D(*pools[n], name=f"pool{n}")(x)
    x = layers.Flatten(name="flatten")(x)
    x = layers.Dense(paper.DENSE_UNITS, activation="relu", name="dense")(x)
    x = layers.Dropout(paper.DROPOUT, name="dropout")(x)
    return keras.Model(
        inputs, layers.Dense(classes, activation="softmax", dtype="float32", name="output")(x), name=name
    )


def alexnet(shape: Shape, classes: int) -> keras.Model:
    """Models 1 and 2."""
    convolutions = [(11, 4), (5, 1), (3, 1), (3, 1), (3, 1)]
    return _stack("alexnet", shape, classes, convolutions, pools={1: (3, 2), 2: (3, 2), 5: (3, 2)})


def small_kernel_alexnet(shape: Shape, classes: int) -> keras.Model:
    """Model 3."""
    convolutions = [(3, 2), (3, 2), (2, 1), (1, 1), (3, 1)]
    return _stack("small_kernel_alexnet", shape, classes, convolutions, pools={1: (3, 2), 2: (2, 2), 5: (1, 2)})


def small_3d(shape: Shape, classes: int) -> keras.Model:
    """Not the paper's: a person's whole stack of slices (`SliceSet.stacked`) gives one answer."""
    layers = keras.layers
    depth, height, width, channels = shape
    inputs = keras.Input(shape, name="stack")
    # With the slices as channels, all of them are mirrored and shifted together. Keras does this in training only.
    x = layers.Reshape((height, width, depth * channels))(layers.Permute((2, 3, 1, 4))(inputs))
    x = layers.RandomTranslation(0.02, 0.02, fill_mode="nearest")(layers.RandomFlip("horizontal")(x))
    x = layers.Reshape((height, width, depth, channels))(layers.GaussianNoise(0.05)(x))
    for filters, size, strides in ((8, (5, 5, 3), (3, 3, 1)), (16, 3, 2), (16, 3, 2)):
        x = layers.Conv3D(filters, size, strides, "same", use_bias=False)(x)
        x = layers.ReLU()(layers.BatchNormalization(momentum=NORM_MOMENTUM)(x))
    x = layers.Dropout(0.5)(layers.Flatten()(layers.AveragePooling3D(2, padding="same")(x)))
    return keras.Model(inputs, layers.Dense(classes, activation="softmax", dtype="float32")(x), name="small_3d")


def output_side(side: int, size: int, stride: int, padding: int) -> int:
    """The paper's Eq. 2 and 3, rounded down. `padding` is 2P: the zeros added on both sides together."""
    return 1 + (side - size + padding) // stride


def layer_table(network: keras.Model) -> pd.DataFrame:
    """The paper's Table 3, read from a built network, with the side that Eq. 2 and 3 give beside each window."""
    rows = []
    for layer in network.layers[1:]:
        config = layer.get_config()
        row = {"layer": layer.name, "type": type(layer).__name__, "window": "", "stride": "", "Eq. 2 and 3": ""}
        if window := config.get("kernel_size") or config.get("pool_size"):
            sides = [
                output_side(side, size, stride, size - 1 if config["padding"] == "same" else 0)
                for side, size, stride in zip(layer.input.shape[1:-1], window, config["strides"], strict=True)
            ]
            if tuple(sides) != tuple(layer.output.shape[1:-1]):
                raise ValueError(f"{layer.name}: Eq. 2 and 3 give {sides}, but Keras made {layer.output.shape}")
            row |= {"window": _by(window), "stride": _by(config["strides"]), "Eq. 2 and 3": _by(sides)}
        row["activation"] = config.get("activation", "")
        rows.append(row | {"output": _by(layer.output.shape[1:]), "parameters": layer.count_params()})
    return pd.DataFrame(rows)


def _by(sizes: Iterable[int]) -> str:
    return " × ".join(map(str, sizes))
