"""A result, such as a fit, stands for its model."""

from functools import cached_property
from typing import Any

import pandas as pd

from nlj.util.errors import InputError


def model_in(source: Any) -> Any:
    """The one model of a result. Anything else is returned as it is."""
    kind = type(source)  # of which a frame's columns are no attributes
    if hasattr(kind, "draws"):
        raise InputError("a posterior is no one model: use its own predict or query, which average over its weights")
    for name in ("model", "network"):
        if isinstance(getattr(kind, name, None), property | cached_property):
            model = getattr(source, name)
            if isinstance(model, pd.Series):
                raise InputError(f"this result has a model for each group: choose one from its .{name}")
            return model
    return source
