"""Theories against people's judgments. `python benchmarks/judgments.py [JOB...]`; needs the shared data."""

import sys
from itertools import combinations

import numpy as np
import pandas as pd
from harness import ROOT, SHARED, once, report, run_jobs, warm
from scipy import optimize, stats

import nlj

sys.path.append(str(ROOT / "tests"))
from simulated_raters import Design, collider_answers, coverage, morris_effect_sizes

HUMAN = SHARED / "data/human"
COLLIDER = "c1, c2 ~ 1{rate}; e ~ 1 + c1{w} + c2{w}"
BACKGROUNDS = {
    "collider_fits": {
        "no hidden variable": COLLIDER,
        "preventer of the links": "h ~ 1; c1, c2 ~ 1{rate}; e ~ 1 + (c1{w} + c2{w} - h{1})",
        "preventer of every variable": "h ~ 1; c1, c2 ~ 1{rate} - h{s}; e ~ 1 + c1{w} + c2{w} - h{s}",
        "shared cause": "h ~ 1; c1, c2 ~ 1{rate} + h{s}; e ~ 1 + c1{w} + c2{w} + h{s}",
    },
    "common_cause": {
        "no hidden variable": "c ~ 1; e1, e2 ~ 1{leak} + c{w}",
        "preventer of the links": "h ~ 1; c ~ 1; e1, e2 ~ 1{leak} + (c{w} - h{1})",
        "preventer of every variable": "h ~ 1; c ~ 1 - h{s}; e1, e2 ~ 1{leak} + c{w} - h{s}",
        "shared cause": "h ~ 1; c ~ 1 + h{s}; e1, e2 ~ 1{leak} + c{w} + h{s}",
    },
}


def buehner():
    data = pd.read_csv(HUMAN / "buehner_cheng_clifford_2003.csv").query("experiment == 1")
    scores = nlj.ratings(data, direction="framing", prevention="positive").scores
    print(scores.query("direction != 'all'").round(3).to_string(index=False))


def perales_shanks():
    options, found = {"direction": "framing", "prevention": "negative", "fit_prior": "sparse-strong"}, []
    report("114 conditions", s=once(lambda: found.append(nlj.ratings(HUMAN / "perales_shanks_2007.csv", **options))))
    print(found[0].scores.round(3).to_string(index=False))


def individuals():
    """Simulated people, who each rate the 15 generative conditions of Buehner's Experiment 1."""
    means = pd.read_csv(HUMAN / "buehner_cheng_clifford_2003.csv").query("experiment == 1 and framing == 'generative'")
    data = pd.concat([means[[*"abcd", "rating"]].assign(participant=person) for person in range(100)])
    data["rating"] = np.random.default_rng(0).normal(data.rating, 20).clip(0, 100)
    for family in (None, "sparse-strong"):
        seconds = once(lambda family=family: nlj.ratings(data, by="participant", fit_prior=family))
        report(f"100 people with 15 ratings each, fitted prior {family}", s=seconds)


def intervals():
    """Each share has a standard error of 0.007."""
    designs = {
        "15 conditions, 30 people": Design(15, 30, misfit=5),
        "15 conditions, 30 people who differ in their theories": Design(15, 30, misfit=5, taste=40),
        "30 conditions, 10 people who differ": Design(30, 10, misfit=5, taste=40),
        "20 conditions, 40 people who rate 5 each": Design(20, 40, misfit=8, each_rates=5),
    }
    for name, design in designs.items():
        report(
            f"95% intervals, {name}", **dict(zip(("r", "rival_r", "difference"), coverage(design, 1000), strict=True))
        )


def collider():
    """The peer is SciPy's least squares on the closed form, from one start for each person."""
    data, found = pd.read_csv(HUMAN / "rehder_waldmann_2017_collider_fits.csv"), []
    first = once(lambda: found.append(nlj.fit_judgments(COLLIDER, data, by="participant")))
    seconds = warm(lambda: nlj.fit_judgments(COLLIDER, data, by="participant"))
    answers = collider_answers(data.query("participant == 1"))

    def by_scipy():
        for rating in data.rating.to_numpy().reshape(48, -1):
            optimize.least_squares(lambda w, y=rating: answers(w) - y, [0.5] * 3, bounds=(0, 1))

    report("48 people's colliders", first_s=first, warm_s=seconds, scipy_s=warm(by_scipy))
    published = ((100 * data.y_hat_pre - data.rating) ** 2).groupby(data.participant).mean() ** 0.5
    excess = found[0].scores.rmse.to_numpy() - published.to_numpy()
    r = np.corrcoef(found[0].predictions, data.rating)[0, 1]
    report("  RMSE less the published fit's, which is rounded to 5e-5", least=excess.min(), most=excess.max(), r=r)


def hidden_background():
    """Each person is predicted from the other 47. Differences in mean square error have Student's interval."""
    for file, models in BACKGROUNDS.items():
        data, squares = pd.read_csv(HUMAN / f"rehder_waldmann_2017_{file}.csv"), {}
        for name, model in models.items():
            fit = nlj.fit_judgments(model, data, hidden=["h"] * ("h ~" in model), folds=48)
            squares[name] = ((fit.rows.held_out - data.rating) ** 2).groupby(data.participant).mean()
            means = fit.queries.rating.corr(fit.queries.predicted)
            report(f"{file}, {name}", held_out_rmse=f"{fit.scores.held_out_rmse[0]:.2f}", r_of_means=means)
            print(f"  {fit.weights.where(fit.identified).round(3).to_dict()}")
        for name in list(models)[:-1]:
            excess = squares[name] - squares["shared cause"]
            lower, upper = stats.ttest_1samp(excess, 0).confidence_interval()
            worse = f"{(excess > 0).sum()} of {len(excess)}"
            report(f"  {name}, less shared cause", mean=excess.mean(), lower=lower, upper=upper, worse_for=worse)


def morris():
    data = pd.read_csv(HUMAN / "morris_2019.csv")
    data["effect_size"] = morris_effect_sizes(data)
    theories = ["icard", "spellman", "delta_p", "effect_size"]
    scores = nlj.ratings(data, theories=theories, by="structure", missing="drop").scores
    print(scores[["structure", "theory", "raw_r", "r", "lower", "upper"]].round(3).to_string(index=False))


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
    run_jobs([buehner, perales_shanks, individuals, intervals, collider, hidden_background, morris, blickets])
