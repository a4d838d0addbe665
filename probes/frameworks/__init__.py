"""One folder for each framework, whose `__init__.py` declares all that the probe knows of it."""

from .keras import Keras, LegacyKeras
from .tensorflow import TensorFlow
from .torch import Torch

SUPPORTED = Torch(), TensorFlow(), Keras(), LegacyKeras()
