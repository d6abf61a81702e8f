"""Routing algorithms. Layers and architectures take one as `routing=`, by its name or as an object."""

from keras_capsules._utils.tensors import widen  # noqa: F401
from keras_capsules.routing.algorithm import Algorithm, Routed
from keras_capsules.routing.attention import Attention
from keras_capsules.routing.dynamic import Dynamic, DynamicDetached
from keras_capsules.routing.em import EM
from keras_capsules.routing.equations import conv_votes, dense_votes, route, shared_votes, squash  # noqa: F401
from keras_capsules.routing.inverted_dot_product import InvertedDotProduct
from keras_capsules.routing.self_routing import SelfRouting
from keras_capsules.routing.squashes import EPSILON, Squash, length  # noqa: F401
from keras_capsules.routing.uniform import Uniform
from keras_capsules.routing.votes import Votes, VotesShape

RoutingLike = str | Algorithm
SquashLike = str | Squash

__all__ = [
    "Algorithm",
    "Votes",
    "VotesShape",
    "Routed",
    "Dynamic",
    "DynamicDetached",
    "Uniform",
    "EM",
    "SelfRouting",
    "Attention",
    "InvertedDotProduct",
]
