"""Handwritten digits, by a neural network written from scratch in NumPy. `network.py` is the place to start reading."""

from digitus.digits.comparison import Trial, compare
from digitus.digits.data import Samples, read
from digitus.digits.drawing import show
from digitus.digits.estimator import Classifier
from digitus.digits.evaluation import Score, evaluate
from digitus.digits.exercise import GradientCheck, check_gradients, cost_and_gradients
from digitus.digits.model import Model
from digitus.digits.prediction import Digit, Reading, predict
from digitus.digits.storage import load, save
from digitus.digits.training import Training, train
from digitus.errors import DivergedError

__all__ = [
    "Classifier",
    "Digit",
    "DivergedError",
    "GradientCheck",
    "Model",
    "Reading",
    "Samples",
    "Score",
    "Training",
    "Trial",
    "check_gradients",
    "compare",
    "cost_and_gradients",
    "evaluate",
    "load",
    "predict",
    "read",
    "save",
    "show",
    "train",
]
