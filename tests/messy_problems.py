"""Random models on messy tables, with a plain Python account of what each model says of a row."""

import operator
from dataclasses import dataclass

import numpy as np
import pandas as pd

COMPARISONS = {">": operator.gt, "<=": operator.le}
EFFECTS = {
    "y": ([0, 1], lambda value: value == 1),
    "y[sick]": (["well", "sick"], lambda value: value == "sick"),
    "y[!well]": (["well", "sick"], lambda value: value != "well"),
    "y[>=10]": ([3, 12], lambda value: value >= 10),
}
"""Each way to write the first effect: its values for absent and present, and its test."""
CAUSES = {
    "A": lambda row: row["A"] == "yes",
    "A[0]": lambda row: row["A"] == "no",
    "B": lambda row: row["B"] == 1,
    "site[b]": lambda row: row["site"] == "b",
    "site[!c]": lambda row: row["site"] != "c",
    "age[>50]": lambda row: row["age"] > 50,
    "age[<=30]": lambda row: row["age"] <= 30,
    "B:A": lambda row: row["A"] == "yes" and row["B"] == 1,
}


@dataclass
class Problem:
    formulas: dict[str, list[tuple[str, str, str]]]
    """By left side: each term's sign, text and braces."""
    rows: pd.DataFrame
    options: dict

    @property
    def text(self):
        def right(terms):
            return " ".join(f"{sign} {term}{braces}" for sign, term, braces in terms).removeprefix("+ ")

        return "; ".join(f"{left} ~ {right(terms)}" for left, terms in self.formulas.items())

    @property
    def effect(self):
        return next(iter(self.formulas))

    def chance(self, left, row, weights):
        """Of one effect, in a row that has all of its causes. `weights` are a fit's."""
        p = 0.0
        for sign, term, braces in self.formulas[left]:
            name = braces.strip("{}") or (term if len(self.formulas) == 1 else f"{left} ~ {term}")
            weight = float(name) if name.startswith("0.") else weights[name]
            is_on = term == "1" or (EFFECTS[term][1](row["y"]) if term in EFFECTS else CAUSES[term](row))
            p = 1 - (1 - p) * (1 - weight * is_on) if sign == "+" else p * (1 - weight * is_on)
        return p

    def log_likelihood(self, weights):
        """With y summed over where it is missing."""
        values, is_present = EFFECTS[self.effect]

        def of_row(row):
            p = self.chance(self.effect, row, weights)
            total = 1.0 if pd.notna(row.get("do_y")) else p if is_present(row["y"]) else 1 - p
            if "z" in self.formulas:
                p = self.chance("z", row, weights)
                total *= p if row["z"] else 1 - p
            return total

        rows = self.rows.to_dict("records")
        completions = [[row] if pd.notna(row["y"]) else [row | {"y": value} for value in values] for row in rows]
        return sum(np.log(sum(map(of_row, own))) for own in completions)


def random_problem(seed, size=90):
    rng = np.random.default_rng(seed)
    effect = list(EFFECTS)[seed % len(EFFECTS)]

    def terms(others=()):
        chosen = [*others, *rng.choice(list(CAUSES), 2 - len(others), replace=False).tolist()]
        braces = [["", ""], ["{w}", "{w}"], ["{0.4}", ""], ["", "{w}"]][rng.integers(4)]
        signs = ["+", rng.choice(["+", "-"])]
        return [("+", "1", rng.choice(["", "{0.2}"])), *zip(signs, chosen, braces, strict=True)]

    formulas = {effect: terms()} | ({"z": terms([effect])} if seed % 3 == 0 else {})
    rows = pd.DataFrame(
        {
            "g": rng.choice(["north", "south"], size),
            "A": rng.choice(["no", "yes"], size),
            "B": rng.integers(2, size=size),
            "site": rng.choice(["a", "b", "c"], size),
            "age": rng.choice([20, 40, 60, np.nan], size, p=[0.3, 0.3, 0.3, 0.1] if seed % 2 else [0.3, 0.3, 0.4, 0]),
            "y": rng.choice(EFFECTS[effect][0], size),
            "z": rng.integers(2, size=size),
        }
    )
    options = {"prior": ["uniform", "beta(2,3)", {".": "beta(2,2)"}][rng.integers(3)]}
    if rng.random() < 0.5:
        rows["do_y"] = rows.y.where(rng.random(size) < 0.15)
    if seed % 5 == 1:
        rows["A"] = rows.A.where(rng.random(size) > 0.1)
        options["missing"] = "level"
    elif seed % 2 == 0 and rng.random() < 0.6:
        is_set = rows.do_y.notna() if "do_y" in rows else False
        rows["y"] = rows.y.where((rng.random(size) > 0.15) | is_set)
        options["missing"] = "keep"
    return Problem(formulas, rows, options)
