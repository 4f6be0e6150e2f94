"""Theories against people's judgments. `python benchmarks/judgments.py [JOB...]`; needs the shared data."""

from itertools import combinations

import pandas as pd
from harness import SHARED, once, report, run_jobs

import nlj

HUMAN = SHARED / "data/human"


def buehner():
    data = pd.read_csv(HUMAN / "buehner_cheng_clifford_2003.csv").query("experiment == 1")
    scores = nlj.ratings(data, direction="framing", prevention="positive").scores
    print(scores.query("direction != 'all'").round(3).to_string(index=False))


def perales_shanks():
    options, found = {"direction": "framing", "prevention": "negative", "fit_prior": "sparse-strong"}, []
    report("114 conditions", s=once(lambda: found.append(nlj.ratings(HUMAN / "perales_shanks_2007.csv", **options))))
    print(found[0].scores.round(3).to_string(index=False))


def blickets():
    """Each participant's own tests, under a model of the four objects and their six pairs."""
    data, objects, found = pd.read_csv(HUMAN / "blicket_active_learning.csv"), ["x1", "x2", "x3", "x4"], []
    terms = [*objects, *map(":".join, combinations(objects, 2))]
    formula, people = "effect ~ " + " + ".join(terms), data.drop_duplicates("participant").set_index("participant")
    seconds = once(lambda: found.append(nlj.compare_subsets(formula, data, by="participant", prior="logical(1)")))
    report(f"{len(found[0].models):,} models", s=seconds)
    strength = found[0].terms.pivot(index="participant", columns="term", values="strength").loc[people.index]
    conjunctive = strength[objects].max(axis=1) < 0.5
    for whose in ("true", "judged"):
        report(
            f"  the rule agrees with the {whose} one",
            share=(conjunctive == (people[f"{whose}_rule"] == "conjunctive")).mean(),
        )


if __name__ == "__main__":
    run_jobs([buehner, perales_shanks, blickets])
