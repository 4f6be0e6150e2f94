"""`learn` as a scikit-learn classifier."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from nlj.analysis.predictions import predictions_of
from nlj.dataset.descriptions import Description
from nlj.dataset.gaps import LEVEL
from nlj.dataset.options import DataOptions
from nlj.io.notation import Notation, intervened_on
from nlj.io.table import Names, Table, as_list
from nlj.learning.results import Average
from nlj.learning.rules import learn_from, rows_for_rules
from nlj.model.wiring import default_effect
from nlj.util.errors import InputError, require_extra
from nlj.util.values import clean, fold

require_extra("sklearn", "sklearn")
from sklearn.base import BaseEstimator, ClassifierMixin  # noqa: E402
from sklearn.utils import check_array, check_consistent_length, check_random_state  # noqa: E402
from sklearn.utils.multiclass import check_classification_targets, type_of_target  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402

_FEATURES = Notation(has_settings=False)


class NoisyLogicalClassifier(ClassifierMixin, BaseEstimator):
    """Learned rules for two classes, from a table of numbers, words and gaps as it is.

    Args:
        average, categorical, max_gates: as in `learn`.
        random_state: its `seed`.

    Attributes:
        circuit_: the model of the chance of `classes_[1]`, which `nlj.predict` applies to a raw table. An array's
            columns are called x0, x1… With `average`, it is an ensemble.
        formula_: the circuit's; None with `average`.
        rules_: a frame of each rule's `term`, `gate` and `weight`; with `average`, also its `frequency`.
    """

    def __init__(
        self, *, average: bool = False, categorical: Names = None, max_gates: int = 40, random_state: Any = 0
    ) -> None:
        self.average = average
        self.categorical = categorical
        self.max_gates = max_gates
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "NoisyLogicalClassifier":
        """A row's `sample_weight` is the number of trials that it stands for, which need not be whole.

        Weights that average under 1, as a booster's do, are shares, and are scaled to average 1.
        """
        y = validate_data(self, y=y)
        causes = self._frame(X, reset=True)
        weights = _checked_weights(sample_weight, len(y))
        check_consistent_length(causes, y, weights)
        check_classification_targets(y)
        if (kind := type_of_target(y, input_name="y")) != "binary":
            raise ValueError(f"Only binary classification is supported. The type of the target is {kind}.")
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("There is only one class in y, and a classifier needs two.")

        effect = default_effect([fold(intervened_on(name) or name) for name in self._names])
        everything = Description.of_text(f"{effect} ~ .")
        table = Table(causes.assign(**{effect: labels}), _FEATURES)
        selection = rows_for_rules(everything, table, DataOptions(missing=LEVEL))
        selection = replace(selection, repeats=weights)
        seed = self.random_state if isinstance(self.random_state, int) else _drawn_seed(self.random_state)
        categorical = as_list(self.categorical)
        result = learn_from(everything, selection, self.average, categorical, self.max_gates, seed, progress=False)
        if isinstance(result, Average):
            self.formula_ = None
            self.circuit_ = result.ensemble
            self.rules_ = result.summary()
        else:
            self.formula_ = result.formula
            self.circuit_ = result.circuit
            self.rules_ = result.rules()
        return self

    def _frame(self, X: Any, reset: bool) -> pd.DataFrame:
        """`X` as a frame, with the columns' names as the rules have them."""
        if hasattr(X, "columns"):
            frame = Table.read(X, []).frame
        else:
            X = check_array(X, dtype=None, ensure_all_finite=False)
            frame = pd.DataFrame(X).infer_objects().add_prefix("x")
        validate_data(self, X, reset=reset, skip_check_array=True)
        if reset:
            self._names = _distinct_names(frame.columns)
        return frame.set_axis(self._names, axis=1)

    def predict_proba(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        p = predictions_of(self.circuit_, Table(self._frame(X, reset=False), _FEATURES)).probabilities[0]
        return np.column_stack([1 - p, p])

    def predict(self, X: Any) -> np.ndarray:
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]


def _checked_weights(sample_weight: Any, rows: int) -> np.ndarray:
    if sample_weight is None:
        return np.ones(rows)
    weights = check_array(
        sample_weight, ensure_2d=False, dtype=float, ensure_non_negative=True, input_name="sample_weight"
    )
    if weights.ndim != 1 or not weights.any():
        raise InputError("sample_weight must have one number for each row, and not every weight can be zero")
    return weights * max(1, np.count_nonzero(weights) / weights.sum())


def _drawn_seed(random_state: Any) -> int:
    return int(check_random_state(random_state).randint(2**31))


def _distinct_names(labels: pd.Index) -> list[str]:
    names: dict[str, None] = {}
    for place, label in enumerate(labels):
        name = clean(str(label)) or f"x{place}"
        while name in names:  # as "B" and " B" are, once a table has trimmed them
            name += "_"
        names[name] = None
    return list(names)
