"""Lets an older Keras open a model that a newer one saved."""

import inspect
from typing import Any

import keras

_UNUSED = {"renorm_momentum": 0.99}  # defaults that are neither None nor False, of features that are off


def for_this_keras(config: Any) -> Any:
    """`config` without the stock layers' newer options that are switched off, which this Keras would refuse."""
    if isinstance(config, (list, tuple)):
        return type(config)(map(for_this_keras, config))
    if not isinstance(config, dict):
        return config
    config = {key: for_this_keras(value) for key, value in config.items()}
    module = {"keras.layers": keras.layers, "keras.initializers": keras.initializers}.get(str(config.get("module")))
    layer_class = module and getattr(module, config["class_name"], None)
    if inspect.isclass(layer_class):
        constructors = (vars(base)["__init__"] for base in layer_class.__mro__[:-1] if "__init__" in vars(base))
        parameters = {name for constructor in constructors for name in inspect.signature(constructor).parameters}
        config["config"] = {
            key: value
            for key, value in config["config"].items()
            if key in parameters or not (value is None or value is False or value == _UNUSED.get(key))
        }
    return config
