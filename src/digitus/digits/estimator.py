"""The network as a scikit-learn classifier. Only scikit-learn's own calls ever import it."""

from typing import Any, Self

import numpy as np
from numpy import ndarray as Array
from numpy.typing import ArrayLike

from digitus.digits.data.samples import square_side
from digitus.digits.loop import fit
from digitus.digits.model import outputs, probabilities
from digitus.digits.settings import OPTIONS, choose
from digitus.errors import InputError

PARAMETERS = [name for name in OPTIONS if name != "holdout"]  # scikit-learn does the splitting


class Classifier:
    """`fit`, `predict`, `predict_proba` and `score`. Parameters are `train`'s; None takes the recipe's value.

    `X` is (n, height, width) or (n, features). Rows that are square pictures get convolutions and distortions;
    other features, such as those out of PCA, get dense layers alone.
    """

    def __init__(
        self,
        recipe: str = "default",
        hidden: int | tuple[int, ...] | None = None,
        channels: int | tuple[int, ...] | None = None,
        optimizer: str | None = None,
        lr: float | None = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        l2: float | None = None,
        augment: float | None = None,
        seed: int = 0,
    ) -> None:
        self.recipe = recipe
        self.hidden = hidden
        self.channels = channels
        self.optimizer = optimizer
        self.lr = lr
        self.epochs = epochs
        self.batch_size = batch_size
        self.l2 = l2
        self.augment = augment
        self.seed = seed

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Train on all of X."""
        settings, x, labels = choose(**self.get_params()), as_numbers(X), np.ravel(y)
        if len(labels) != len(x):
            raise InputError(f"X has {len(x)} samples and y has {len(labels)} labels. Give one label for each sample.")
        if labels.dtype.kind == "f" and (labels != np.round(labels)).any():
            raise InputError("Unknown label type: y is continuous, or holds NaN. Give a class for each sample.")
        classes, units = np.unique(labels, return_inverse=True)
        if len(classes) < 2:
            raise InputError("y holds only one class. Training needs two or more.")
        peak = max(float(x.max()), -float(x.min()))
        self.scale_ = 1.0 if 0.5 < peak < 1.5 else peak or 1.0
        self.shape_ = x.shape[1:] if x.ndim == 3 else picture_shape(x[:: len(x) // 500 + 1] / self.scale_)
        self.n_features_in_ = x[0].size
        self.network_, self.loss_curve_ = fit(self.prepare(x), units, len(classes), settings)
        self.classes_ = classes
        return self

    def prepare(self, x: Array) -> Array:
        """Return samples as the network takes them."""
        if x[0].size != self.n_features_in_:
            raise InputError(
                f"X has {x[0].size} features, but Classifier is expecting {self.n_features_in_} features as input."
            )
        if self.scale_ != 1:
            x = x / self.scale_ if x.dtype == np.float64 else np.divide(x, self.scale_, dtype=np.float32)
        return x.reshape(-1, *self.shape_)

    def predict_proba(self, X: ArrayLike) -> Array:
        """Return (n, classes), in the order of `classes_`."""
        if not hasattr(self, "classes_"):
            raise InputError("This Classifier is not fitted yet. Call fit first.")
        return probabilities(self.network_, outputs(self.network_, self.prepare(as_numbers(X))))

    def predict(self, X: ArrayLike) -> Array:
        """Return each sample's likeliest class."""
        units = self.predict_proba(X).argmax(axis=1)
        return self.classes_[units]

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: Array | None = None) -> float:
        """Return the accuracy, from 0 to 1."""
        return float(np.average(self.predict(X) == np.ravel(y), weights=sample_weight))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in PARAMETERS}

    def set_params(self, **params: Any) -> Self:
        for name, value in params.items():
            if name not in PARAMETERS:
                raise InputError(f"Classifier has no parameter {name!r}. Choose from {', '.join(PARAMETERS)}.")
            setattr(self, name, value)
        return self

    def __repr__(self) -> str:
        return f"Classifier({', '.join(f'{k}={v!r}' for k, v in self.get_params().items() if v is not None)})"

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, InputTags, Tags, TargetTags

        return Tags(
            estimator_type="classifier",
            target_tags=TargetTags(required=True),
            classifier_tags=ClassifierTags(),
            input_tags=InputTags(three_d_array=True),
        )


def as_numbers(X: ArrayLike) -> Array:
    """Return X as a checked array."""
    if hasattr(X, "toarray"):
        raise InputError("X is sparse, which is not supported. Pass X.toarray().")
    x = np.asarray(X)
    x = x.astype(np.float64) if x.dtype == object else x
    if x.dtype.kind not in "biuf" or x.ndim not in (2, 3) or not x.size:
        raise InputError(f"X is {x.dtype} {x.shape}. Reshape your data to real numbers, (n, features) or (n, h, w).")
    if not np.isfinite([x.min(), x.max()]).all():
        raise InputError("X holds NaN or infinity. Remove those samples, or fill them in.")
    return x


def picture_shape(rows: Array) -> tuple[int, int]:
    """Return (side, side) if rows are square pictures, in which a pixel resembles the one below; else (1, features)."""
    if (side := square_side(rows.shape[1])) >= 4:
        centred = rows - rows.mean(axis=0)
        if np.vdot(centred[:, side:], centred[:, :-side]) > 0.2 * np.vdot(centred, centred):
            return side, side
    return 1, rows.shape[1]
