"""Keras, set up for this project. Import it from here, and only where it is used: it takes seconds to load."""

import gc
import logging
import os

from tbm_helpers.learning.training.devices import ENVIRONMENT

for name, value in ENVIRONMENT.items():
    os.environ.setdefault(name, value)

# TensorFlow greets on file descriptor 2 before its log level applies, which would paint every notebook red.
_stderr = os.dup(2)
gc.disable()  # collections would take a fifth of the loading time, and find nothing
try:
    with open(os.devnull, "wb") as _nowhere:
        os.dup2(_nowhere.fileno(), 2)
    import keras
finally:
    gc.enable()
    os.dup2(_stderr, 2)
    os.close(_stderr)

# Whatever another project left in the user's keras.json, the slices have their channels last, in float32.
keras.config.set_image_data_format("channels_last")
keras.config.set_floatx("float32")
keras.config.set_epsilon(1e-7)
keras.config.set_dtype_policy("float32")

# It takes the compiling of each new network for a mistake in a loop.
logging.getLogger("tensorflow").addFilter(lambda record: "retracing" not in record.getMessage())

__all__ = ["keras"]
