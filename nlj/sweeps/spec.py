"""A sweep's spec, checked and put in one form: plain data, which name a folder's results and travel to workers."""

import math
import os
import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from nlj.util.errors import InputError, TooLargeError
from nlj.util.limits import (
    MAX_CELL_TRIALS,
    MAX_CROSSED_CELLS,
    MAX_EXPERIMENTS,
    MAX_REPLICATES,
    MAX_SIMULATED_PARTICIPANTS,
    MAX_SPEC_BYTES,
    MAX_SWEPT_CAUSES,
)
from nlj.util.messages import suggestion
from nlj.util.values import fold, parse_value

Spec: TypeAlias = dict[str, Any]


def read_spec(source: str | os.PathLike[str] | Mapping[str, Any]) -> Spec:
    if isinstance(source, Mapping):
        return _checked(source)
    path = Path(os.path.expanduser(source))
    try:
        if path.stat().st_size > MAX_SPEC_BYTES:
            raise TooLargeError(f"the limit for a spec is {MAX_SPEC_BYTES >> 20} MiB")
        return _checked(tomllib.loads("\n".join(path.read_text("utf-8-sig").replace("\u00a0", " ").splitlines())))
    except UnicodeDecodeError:
        raise InputError(f"{path}: a TOML file must be saved as UTF-8") from None
    except (OSError, ValueError, RecursionError) as error:
        kind = type(error) if isinstance(error, InputError) else InputError
        raise kind(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def keyed(given: Any, known: Collection[str], where: str) -> dict[str, Any]:
    """A table whose keys are all known, in any letter case."""
    table = {}
    for key, value in _table(given, where).items():
        if fold(key) not in known:
            raise InputError(f"{where} has no key {key!r}: {suggestion(key, known, 'keys')}")
        if fold(key) in table:
            raise InputError(f"{where} has {key!r} twice")
        table[fold(key)] = value
    return table


def _table(given: Any, where: str) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        raise InputError(f"{where} must be a table of keys and values, not {given!r:.60}")
    return {str(key): _plain(value, f"{key} in {where}") for key, value in given.items()}


def _plain(value: Any, where: str) -> Any:
    """The value as JSON holds it."""
    if isinstance(value, Mapping):
        return _table(value, where)
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple | range):
        if not value:
            raise InputError(f"{where} is an empty list")
        return [_plain(item, where) for item in value]
    if isinstance(value, float) and math.isfinite(value):
        return int(value) if value.is_integer() else value
    if not isinstance(value, str | int):
        raise InputError(f"{where} must be a finite number, text or a list, not {value!r:.60}")
    return value


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _number(value: Any) -> Any:
    """One in quotes too."""
    return parse_value(value) if isinstance(value, str) else value


def _whole(value: Any, name: str, least: int, most: int) -> int:
    value = _number(value)
    if type(value) is not int or not least <= value <= most:
        kind = TooLargeError if type(value) is int and value > most else InputError
        raise kind(f"{name} must be a whole number from {least} to {most:,}, not {value!r:.60}")
    return value


def distinct_values(values: list[Any], name: str) -> list[Any]:
    if len({repr(value) for value in values}) < len(values):
        raise InputError(f"{name} lists a value twice")
    return values


def _texts(value: Any, name: str) -> list[str]:
    if not all(isinstance(item, str) for item in listed(value)):
        raise InputError(f"{name} must be text in quotes, or a list of such; not {value!r:.60}")
    return distinct_values(listed(value), name)


def _checked(given: Mapping[str, Any]) -> Spec:
    top = keyed(given, ("seed", "replicates", "trials", "causes", "design", "truth", "analysis"), "the spec")
    for key in ("replicates", "truth", "analysis"):
        if key not in top:
            raise InputError(f"the spec needs {key}")
    spec: Spec = {
        "seed": _whole(top.get("seed", 0), "seed", 0, 2**63 - 1),
        "replicates": _whole(top["replicates"], "replicates", 1, MAX_REPLICATES),
        "design": _design(top.get("design", {})),
        "truth": [own for truth in listed(top["truth"]) for own in _with_people(truth)],
        "analysis": _analysis(top["analysis"]),
    }
    for key, most in (("trials", MAX_CELL_TRIALS), ("causes", MAX_SWEPT_CAUSES)):
        spec[key] = distinct_values([_whole(x, key, 1, most) for x in listed(top[key])], key) if key in top else []
    of_background = {"background" in part for part in (*spec["truth"], spec["analysis"])}
    if len(of_background) > 1 or (True in of_background and (spec["trials"] or spec["causes"] or not spec["design"])):
        raise InputError(
            "a background sweep has a background in each truth and in the analysis, and a design of effects. "
            "Its data set is one panel, so it takes no trials or causes"
        )
    if False in of_background and not spec["trials"]:
        raise InputError("the spec needs trials: the number in each cell")
    has_people = ["participants" in truth for truth in spec["truth"]]
    if spec["analysis"].get("pool") and not all(has_people):
        raise InputError("pool needs participants in each truth")
    if spec["analysis"].get("likelihood") and any(has_people):
        raise InputError("participants have no one set of true weights: leave out likelihood")
    return spec


def _design(given: Any) -> dict[str, list[Any]]:
    """Its columns, with one entry a cell."""
    if isinstance(given, list):
        cells = [_table(cell, "a cell of the design") for cell in given]
        if odd := [place for place, cell in enumerate(cells, 1) if cell.keys() != cells[0].keys()]:
            raise InputError(f"cell {odd[0]} of the design has other columns than the first: {', '.join(cells[0])}")
        columns = {name: [cell[name] for cell in cells] for name in cells[0]}
    else:
        levels = {name: listed(values) for name, values in _table(given, "design").items()}
        if (size := math.prod(map(len, levels.values()))) > MAX_CROSSED_CELLS:
            raise TooLargeError(f"the design has {size:,} cells, and the limit is {MAX_CROSSED_CELLS:,}: use causes")
        places = np.unravel_index(np.arange(size), [*map(len, levels.values())]) if levels else ()
        columns = {name: [levels[name][i] for i in place] for name, place in zip(levels, places, strict=True)}
    for name, values in columns.items():
        if any(isinstance(value, list | dict) for value in values):
            raise InputError(f"the levels of {name} in the design must be numbers or text")
    return columns


def _with_people(given: Any) -> list[dict[str, Any]]:
    """A truth for each number of participants and each spread."""
    truth = keyed(given, ("formula", "weights", "missing", "background", "participants", "spread"), "truth")
    sizes, spreads = truth.pop("participants", None), truth.pop("spread", None)
    truth = _truth(truth)
    if sizes is None and spreads is None:
        return [truth]
    if sizes is None or spreads is None or "background" in truth:
        raise InputError("a truth with participants has a formula, and a spread: the sd of their weights' logits")
    sizes = distinct_values(
        [_whole(x, "participants", 1, MAX_SIMULATED_PARTICIPANTS) for x in listed(sizes)], "participants"
    )
    spreads = distinct_values([*map(_number, listed(spreads))], "spread")
    if any(type(spread) not in (int, float) or spread < 0 for spread in spreads):
        raise InputError(f"spread must be numbers from 0 up, not {spreads!r:.60}")
    if len(sizes) * len(spreads) > MAX_EXPERIMENTS:
        raise TooLargeError(f"participants × spread is past the limit of {MAX_EXPERIMENTS:,}")
    return [truth | {"participants": size, "spread": spread} for spread in spreads for size in sizes]


def _truth(truth: dict[str, Any]) -> dict[str, Any]:
    if truth.keys() == {"background"}:
        return {"background": _table(truth["background"], "the truth's background")}
    if "background" in truth or not isinstance(truth.get("formula"), str):
        raise InputError("a truth has one formula and its weights, or else a background")
    weights = _table(truth.get("weights", {}), "weights")
    for term, value in weights.items():
        if not isinstance(_number(value), str):
            weights[term] = distinct_values([*map(_number, listed(value))], f"the weight of {term}")
            if bad := [x for x in weights[term] if type(x) not in (int, float) or not 0 <= x <= 1]:
                raise InputError(f"the weight of {term} must be numbers from 0 to 1, or one prior; not {bad[0]!r:.60}")
    if "missing" not in truth:
        return {"formula": truth["formula"], "weights": weights}
    if type(share := _number(truth["missing"])) not in (int, float) or not 0 <= share < 1:
        raise InputError(f"missing is the share of values that are lost, from 0 to under 1, not {share!r:.60}")
    return {"formula": truth["formula"], "weights": weights, "missing": share}


def _analysis(given: Any) -> dict[str, Any]:
    known = ("compare", "prior", "combine", "tolerance", "fit", "level", "likelihood", "hidden", "background")
    analysis = keyed(given, (*known, "pool", "vary"), "analysis")
    if "background" in analysis:
        if len(analysis) > 1 or not (models := _table(analysis["background"], "the analysis's background")):
            raise InputError("an analysis with background has a table for each model in it, and no other key")
        return {"background": {name: _table(model, f"the model {name}") for name, model in models.items()}}
    kinds = {"prior": str | dict, "combine": str, "tolerance": int | float, "level": float, "likelihood": bool}
    for key, kind in (kinds | {"pool": bool}).items():
        if key in analysis and not isinstance(analysis[key], kind):  # type: ignore[arg-type]
            raise InputError(f"{key} in the analysis cannot be {analysis[key]!r:.60}")
    formulas = {key: _texts(analysis.get(key, []), key) for key in ("compare", "fit")}
    if not (any(formulas.values()) or analysis.get("likelihood")):
        raise InputError("the analysis needs compare, fit, likelihood or background")
    defaults = {"prior": "uniform", "combine": "noisy-logical", "tolerance": None, "level": 0.95, "likelihood": False}
    if analysis.get("pool") and (formulas["fit"] or not formulas["compare"]):
        raise InputError("pooled weights are compared, and have no one best fit: with pool, give compare and no fit")
    if "vary" in analysis and not analysis.get("pool"):
        raise InputError("vary names the weights that are pooled: add pool = true")
    names = {key: _texts(analysis[key], key) for key in ("hidden", "vary") if key in analysis}
    return formulas | defaults | analysis | formulas | names
