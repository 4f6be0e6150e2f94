"""`learn` as a scikit-learn classifier."""

from typing import Any

import numpy as np
import pandas as pd

from nlj.errors import require_extra
from nlj.learning.rules import learn
from nlj.model.wiring import default_effect
from nlj.values import clean

require_extra("sklearn", "sklearn")
from sklearn.base import BaseEstimator, ClassifierMixin  # noqa: E402
from sklearn.utils.multiclass import check_classification_targets, type_of_target  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402


class NoisyLogicalClassifier(ClassifierMixin, BaseEstimator):
    """A learned circuit for two classes. A column of 0s and 1s is a cause; any other is cut at its quantiles.

    Args:
        thresholds: how many causes, such as `age>40`, to make from a column that is not binary.
        max_gates: where the search stops.

    Attributes:
        formula_: what was learned, as the chance of `classes_[1]`.
        circuit_: the same with its weights.
    """

    def __init__(self, thresholds: int = 7, max_gates: int = 40) -> None:
        self.thresholds, self.max_gates = thresholds, max_gates

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def fit(self, X: Any, y: Any) -> "NoisyLogicalClassifier":
        X, y = validate_data(self, X, y, dtype=float)
        check_classification_targets(y)
        if (kind := type_of_target(y, input_name="y")) != "binary":
            raise ValueError(f"Only binary classification is supported. The type of the target is {kind}.")
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("There is only one class in y, and a classifier needs two.")
        names = getattr(self, "feature_names_in_", [f"x{i}" for i in range(X.shape[1])])
        self.cuts_: dict[str, tuple[int, float]] = {}
        for place, (name, column) in enumerate(zip(names, X.T, strict=True)):
            for cause, cut in self._cuts(clean(name) or f"x{place}", column).items():
                while cause in self.cuts_:  # as "B" and " B" are, once a table has trimmed them
                    cause += "_"
                self.cuts_[cause] = place, cut
        effect = default_effect(list(self.cuts_))
        learned = learn(self._causes(X).assign(**{effect: labels}), effect, max_gates=self.max_gates, progress=False)
        self.formula_, self.circuit_ = learned.formula, learned.circuit
        return self

    def _cuts(self, name: str, column: np.ndarray) -> dict[str, float]:
        """The causes that one column gives, each with the value above which it is present."""
        if np.isin(column, (0, 1)).all():
            return {name: 0.5}
        values = np.unique(column)
        cuts = values[:-1] if len(values) > 1 else values  # nothing is above the largest
        if len(cuts) > self.thresholds:
            quantiles = np.quantile(column, np.linspace(0, 1, self.thresholds + 2)[1:-1], method="lower")
            cuts = np.unique(np.minimum(quantiles, cuts[-1]))
        return {f"{name}>{str(cut).removesuffix('.0')}": cut for cut in cuts.tolist()}

    def _causes(self, X: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame({name: X[:, place] > cut for name, (place, cut) in self.cuts_.items()})

    def predict_proba(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        causes = self._causes(validate_data(self, X, dtype=float, reset=False))
        p = self.circuit_(causes[list(self.circuit_.causes)].to_numpy(bool))
        return np.column_stack([1 - p, p])

    def predict(self, X: Any) -> np.ndarray:
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]
