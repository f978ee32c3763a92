"""Fitting Keras networks on splits: side by side, with resuming."""
