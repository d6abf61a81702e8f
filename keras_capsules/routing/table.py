"""The built-in algorithms by name, and how files store an algorithm."""

import inspect
import warnings
from collections.abc import Mapping
from typing import Any

import keras

from keras_capsules._utils import checks, registry
from keras_capsules.routing.algorithm import Algorithm
from keras_capsules.routing.attention import Attention
from keras_capsules.routing.dynamic import Dynamic, DynamicDetached
from keras_capsules.routing.em import EM
from keras_capsules.routing.inverted_dot_product import InvertedDotProduct
from keras_capsules.routing.self_routing import SelfRouting
from keras_capsules.routing.uniform import Uniform

ALGORITHMS: dict[str, type[Algorithm]] = {
    "dynamic": Dynamic,
    "dynamic_detached": DynamicDetached,
    "uniform": Uniform,
    "em": EM,
    "self_routing": SelfRouting,
    "attention": Attention,
    "inverted_dot_product": InvertedDotProduct,
}
DEFAULT_ITERATIONS = 3


def _is_algorithm(candidate: Any) -> bool:
    return inspect.isclass(candidate) and issubclass(candidate, Algorithm)


def _class_named(name: str) -> type[Algorithm]:
    return registry.find("routing", name, ALGORITHMS, _is_algorithm)


def takes_iterations(identifier: Any) -> bool:
    """Whether `routings=` applies: the algorithm is given by name, and has the argument `iterations`."""
    return isinstance(identifier, str) and "iterations" in inspect.signature(_class_named(identifier)).parameters


def get(identifier: Any, routings: int | None = None, in_architecture: bool = False) -> Algorithm:
    """An algorithm that belongs to no layer yet: from its name, from itself, or from what `describe` made of it."""
    routings = None if routings is None else checks.whole("routings", routings)
    if isinstance(identifier, str):
        kind = _class_named(identifier)
        arguments = dict(kind.architecture_defaults) if in_architecture else {}
        if routings is not None and takes_iterations(identifier):
            return kind(iterations=routings, **arguments)
        algorithm = kind(**arguments)
    elif isinstance(identifier, Algorithm):
        algorithm = copy(identifier) if identifier.in_use else identifier
    elif isinstance(identifier, Mapping) and "algorithm" in identifier:
        arguments = dict(identifier)
        algorithm = _class_named(arguments.pop("algorithm")).from_config(arguments)
    else:
        hint = f" Give {identifier.__name__}(), not the class." if _is_algorithm(identifier) else ""
        raise ValueError(
            f"routing must be one of {', '.join(ALGORITHMS)}, or a kc.routing.Algorithm, but is {identifier!r}.{hint}"
        )
    if routings not in (None, DEFAULT_ITERATIONS, getattr(algorithm, "iterations", None)):
        why = "does not iterate" if isinstance(identifier, str) else "keeps its own settings"
        warnings.warn(f"routings={routings} has no effect: the routing {name_of(algorithm)} {why}.", stacklevel=2)
    return algorithm


def with_arguments(name: str, arguments: Mapping[str, Any]) -> Algorithm:
    """The algorithm of that name as an architecture would get it, but for `arguments`."""
    kind = _class_named(name)
    try:
        return kind(**{**kind.architecture_defaults, **arguments})
    except (TypeError, ValueError) as error:
        raise ValueError(f"The routing {name} cannot take {dict(arguments)}: {error}") from None


def _arguments(algorithm: Algorithm) -> dict[str, Any]:
    config = algorithm.get_config()
    frozen = {} if config.get("trainable", True) else {"trainable": False}
    return {key: value for key, value in config.items() if key not in ("name", "dtype", "trainable")} | frozen


def copy(algorithm: Algorithm) -> Algorithm:
    """The same algorithm, with fresh weights."""
    return type(algorithm).from_config(_arguments(algorithm))


def name_of(algorithm: Algorithm) -> str:
    built_in = {kind: name for name, kind in ALGORITHMS.items()}
    return built_in.get(type(algorithm)) or keras.saving.get_registered_name(type(algorithm))


def describe(algorithm: Algorithm) -> dict[str, Any]:
    """What a file stores of an algorithm: its name under `algorithm`, and its arguments."""
    return {"algorithm": name_of(algorithm)} | _arguments(algorithm)
