"""Reading a built network: its table of layers, and what tells it from any other."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from tbm_helpers.storage import digest

_DESCRIBED = ("filters", "units", "kernel_size", "pool_size", "strides", "rate", "momentum", "activation")


def _layers(network: Any) -> list[Any]:
    return [layer for layer in network.layers if type(layer).__name__ != "InputLayer"]


def layer_table(network: Any) -> pd.DataFrame:
    """The paper's Table 3 for any network: a row per layer, with its window, output and number of parameters."""
    return pd.DataFrame(
        {
            "layer": layer.name,
            "type": type(layer).__name__,
            "window": _by(getattr(layer, "kernel_size", None) or getattr(layer, "pool_size", ())),
            "stride": _by(getattr(layer, "strides", ())),
            "padding": layer.get_config().get("padding", ""),
            "activation": layer.get_config().get("activation", ""),
            "dropout": layer.get_config().get("rate", ""),
            "output": _by(layer.output.shape[1:]),
            "parameters": layer.count_params(),
        }
        for layer in _layers(network)
    )


def _by(sizes: Iterable[int]) -> str:
    return " × ".join(map(str, sizes))


def _lasting_names(names: Iterable[str]) -> dict[str, str]:
    """Keras numbers unnamed layers through a kernel's life, so a cell that is run again gives new names."""
    seen: Counter[str] = Counter()
    lasting = {}
    for name in dict.fromkeys(names):
        stem = re.sub(r"_\d+$", "", name)
        seen[stem] += 1
        lasting[name] = stem if seen[stem] == 1 else f"{stem} #{seen[stem]}"
    return lasting


def architecture_key(network: Any) -> str:
    """Changes with any layer's or the compiler's settings, and with nothing else."""
    config = re.sub(r', "shared_object_id": \d+', "", network.to_json() + json.dumps(network.get_compile_config()))
    lasting = _lasting_names(re.findall(r'"name": "([^"]+)"', config))
    return digest(re.sub(r'"([^"]*)"', lambda text: lasting.get(text[1], text[1]), config))


def array_key(arrays: Iterable[np.ndarray]) -> str:
    content = hashlib.sha256()
    for array in arrays:
        content.update(f"{array.shape}{array.dtype}".encode())
        content.update(np.ascontiguousarray(array).data)
    return content.hexdigest()[:16]


def describe(network: Any) -> dict[str, Any]:
    """A compiled network's main settings by name, to set beside those of another attempt."""
    optimizer = network.optimizer.get_config()
    rate = optimizer["learning_rate"]
    described = {
        "network": architecture_key(network)[:6],
        "parameters": network.count_params(),
        "optimizer": type(network.optimizer).__name__,
        "learning_rate": rate["class_name"] if isinstance(rate, dict) else float(f"{rate:.6g}"),
        "loss": getattr(network.loss, "name", network.loss),
    }
    names = _lasting_names(layer.name for layer in _layers(network))
    for layer in _layers(network):
        config = layer.get_config()
        options = ", ".join(f"{name}={config[name]}" for name in _DESCRIBED if name in config)
        described[f"layer {names[layer.name]}"] = f"{type(layer).__name__}({options})"
    return described
