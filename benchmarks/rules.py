"""Rules from ordinary tables, beside other learners. `python benchmarks/rules.py [JOB…]`

Times are CPU seconds of one fit on one thread. Peers that are installed run here; the others' figures were recorded
with the data, from another machine.
"""

import logging
import sys
import time

import numpy as np
import pandas as pd
from harness import ROOT, SHARED, report, run_jobs
from sklearn import datasets
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import nlj

sys.path.insert(0, str(ROOT / "tests"))
import random_circuits

TABLES = SHARED / "data/tables"
PEERS = {
    "hgb": lambda: HistGradientBoostingClassifier(early_stopping=True, random_state=0),
    "logistic": lambda: make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)),
}
try:
    from imodels import HSTreeClassifierCV

    PEERS["hstree"] = lambda: HSTreeClassifierCV(max_leaf_nodes=16)
except ImportError:
    pass


def timed(job, *arguments, **options):
    with threadpool_limits(1):
        start = time.process_time()
        return job(*arguments, **options), time.process_time() - start


def log_loss(p, y):
    p = np.clip(p, 0.001, 0.999)
    return -np.log(np.where(y, p, 1 - p)).mean()


def one_fold(data, held_out):
    """For each model: its test log-loss, its literals and its seconds."""
    train, test = data[~held_out], data[held_out]
    yield "base rate", log_loss(train.y.mean(), test.y), 0, 0
    one, seconds = timed(nlj.learn, train)
    yield "circuit", log_loss(one.predict(test), test.y), sum(map(len, one.circuit.structure.literals())), seconds
    many, seconds = timed(nlj.learn, train, average=True)
    yield "average", log_loss(many.predict(test), test.y), np.nan, seconds
    x = pd.get_dummies(data.drop(columns="y")).astype(float)
    x = x.fillna(x[~held_out].median()).to_numpy()
    for name, make in PEERS.items():
        peer, seconds = timed(make().fit, x[~held_out], train.y.to_numpy())
        yield name, log_loss(peer.predict_proba(x[held_out])[:, 1], test.y), np.nan, seconds


def cross_validate(sets, folds, recorded=None):
    records = [
        (name, *record)
        for name, data in sets.items()
        for fold in range(folds)
        for record in one_fold(data.drop(columns="fold"), data.fold == fold)
    ]
    found = pd.DataFrame(records, columns=["set", "model", "log_loss", "size", "seconds"])
    if recorded is not None:
        others = recorded[~recorded.model.isin(found.model)].replace({"nlj": "0.2.0"})
        found = pd.concat([found, others.assign(model=others.model + " (recorded)")])
    for figure in ("log_loss", "size", "seconds"):
        table = found.pivot_table(figure, "model", "set", sort=False)
        print(f"\n{figure}\n{table.assign(mean=table.mean(axis=1)).round(3).to_string()}", flush=True)


def public_tables():
    recorded = pd.read_csv(TABLES / "baselines.csv")
    cross_validate({name: pd.read_csv(TABLES / f"{name}.csv") for name in recorded.set.unique()}, 5, recorded)


def other_tables():
    """scikit-learn's bundled and synthetic sets."""
    sets = {
        "wine": (datasets.load_wine(return_X_y=True), lambda y: y == 1),
        "iris": (datasets.load_iris(return_X_y=True), lambda y: y == 1),
        "diabetes": (datasets.load_diabetes(return_X_y=True, scaled=False), lambda y: y > 140),
        "friedman": (datasets.make_friedman1(800, random_state=0), lambda y: y > 14),
        "moons": (datasets.make_moons(400, noise=0.3, random_state=0), lambda y: y == 1),
    }
    order = np.random.default_rng(0).permutation
    tables = {name: pd.DataFrame(x).assign(y=on(y), fold=order(len(y)) % 3) for name, ((x, y), on) in sets.items()}
    cross_validate(tables, 3)


def logic():
    for name in ("tictactoe", "monks1", "mushroom"):
        train, test = (pd.read_csv(SHARED / f"data/real/{name}_{part}.csv") for part in ("train", "test"))
        learned, seconds = timed(nlj.learn, train, train.columns[-1])
        accuracy = np.mean((learned.predict(test) > 0.5) == test.iloc[:, -1])
        report(name, gates=len(learned.weights), accuracy=accuracy, seconds=seconds)
    rng = np.random.default_rng(0)
    for order, columns in ((2, 40), (3, 20), (4, 8)):
        x = rng.integers(0, 2, (3000, columns))
        data = pd.DataFrame(x).assign(y=x[:, :order].sum(1) % 2)
        learned, seconds = timed(nlj.learn, data[:1000])
        accuracy = np.mean((learned.predict(data[1000:]) > 0.5) == data.y[1000:])
        report(f"parity of {order} among {columns}", gates=len(learned.weights), accuracy=accuracy, seconds=seconds)
    noise = (pd.DataFrame(rng.normal(size=(rows, 20))).assign(y=rng.random(rows) < 0.5) for rows in [100, 2000] * 5)
    report("pure noise", background_alone_of_10=sum(nlj.learn(data).formula == "y ~ 1" for data in noise))


def scale():
    rng = np.random.default_rng(0)
    x = rng.random((50_000, 100))
    on = x < 0.3
    y = rng.random(len(x)) < (1 - 0.9 * 0.4 ** on[:, 0] * 0.5 ** (on[:, 1] & on[:, 2])) * 0.6 ** on[:, 3]
    for kind, causes in (("binary", on.astype(np.int8)), ("numeric", x)):
        learned, seconds = timed(nlj.learn, pd.DataFrame(causes).add_prefix("x").assign(y=y))
        report(f"100 {kind} columns on 50,000 rows", seconds=seconds, formula=learned.formula)
    cases = [random_circuits.draw(seed) for seed in range(200, 202)]
    fits = [timed(nlj.learn, data) for _, data in cases]
    found = sum(random_circuits.recovered(*case, learned) for case, (learned, _) in zip(cases, fits, strict=True))
    report("planted, 6 gates over 30 causes", found_of_2=found, seconds=np.median([seconds for _, seconds in fits]))


if __name__ == "__main__":
    logging.getLogger("nlj").setLevel(logging.ERROR)  # test folds have new levels
    run_jobs([public_tables, other_tables, logic, scale])
