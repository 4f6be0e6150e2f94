"""Every command and public function, on a small input and a large one: `python benchmarks/width.py [WORD...]`.

Each is timed in a fresh process, first call and later ones; and as a command, with an empty kernel cache and then a
warm one. Words choose the jobs whose names have them. The result is a Markdown table, in seconds. With `--beside`
first, each figure follows the last release's, and is marked if it is over a fifth more. With `--random SEED` first,
each job has one shape, drawn between its small and its large one.
"""

import gc
import json
import os
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
from harness import experiment_2, once, peak_megabytes, released, working_copy

import nlj

LIMIT = float(os.environ.get("NLJ_LIMIT", 120))
OPTIONS = {"capture_output": True, "check": True, "timeout": LIMIT}
LATER_SECONDS = 0.3
SLOWER, ATTEMPTS = 1.2, 3
JOBS, RANGES = {}, {}
rng = np.random.default_rng(2027)


def job(name, small, large):
    """A job takes a size, and gives a function to time and the arguments of the same command, if there is one."""

    def register(make):
        JOBS.update({f"{name}: {label}": (make, size) for label, size in (small, large)})
        RANGES[name] = make, small[1], large[1]

    return register


def saved(frame, name="data.csv"):
    frame.to_csv(name, index=False)
    return name


def trials(rows, causes, rate=0.3):
    x = rng.random((rows, causes)) < rate
    p = (1 - 0.9 * 0.4 ** x[:, 0] * 0.5 ** (x[:, 1] & x[:, 2])) * 0.6 ** x[:, 3]
    return pd.DataFrame(x.astype(np.int8)).add_prefix("x").assign(y=(rng.random(rows) < p).astype(np.int8))


def uneven(groups):
    """Groups of 8 to 2,000 rows, a third of which never have some cause."""
    group = np.repeat(np.arange(groups), np.geomspace(8, 2000, groups).astype(int)[rng.permutation(groups)])
    data = trials(len(group), 4, 0.5).assign(lab=group)
    return data.assign(x1=data.x1 * (group % 3 > 0), x3=data.x3 * (group % 5 > 0))


def tables(rows):
    n = np.exp(rng.uniform(2, 6, (2, rows))).astype(int)
    k = rng.binomial(n, np.sort(rng.random((2, rows)), axis=0)[::-1])
    return pd.DataFrame({"a": k[0], "b": n[0] - k[0], "c": k[1], "d": n[1] - k[1]})


def chain(causes):
    model = nlj.circuit("y ~ 1 + .", rng.random(causes + 1) / 2, [f"x{i}" for i in range(causes)])
    nlj.save(model, "model.json")
    return model


MODEL = "y ~ 1 + x0 + x1:x2 - x3"


def comparing(formulas, data, *flags, **options):
    return lambda: nlj.compare(formulas, data, **options), ["compare", saved(data), *formulas, *flags]


@job("compare", ("100 rows", 100), ("1,000,000 rows", 10**6))
def _(rows):
    return comparing(["y ~ 1", "y ~ 1 + x0", MODEL], trials(rows, 8))


@job("compare, formulas", ("5 on 200 rows", 5), ("50 on 200 rows", 50))
def _(count):
    terms = [" + x0", " + x1", " + x2", " + x1:x2", " + x4", " - x3", " - x5"]
    formulas = ["y ~ 1" + "".join(chosen) for size in (1, 2, 3) for chosen in combinations(terms, size)]
    return comparing(formulas[:count], trials(200, 6))


@job("compare, columns", ("12 on 500 rows", (500, 12)), ("500 on 5,000 rows", (5000, 500)))
def _(size):
    return comparing(["y ~ 1", "y ~ 1 + ."], trials(*size, 0.3 if size[1] < 99 else 0.02))


@job("compare --by", ("10 uneven groups", 10), ("500 uneven groups", 500))
def _(groups):
    return comparing(["y ~ 1 + x0", "y ~ 1 + x0 + x1 - x3"], uneven(groups), "--by", "lab", by="lab")


@job("compare --by-trial", ("100 rows", 100), ("10,000 rows", 10_000))
def _(rows):
    return comparing(["y ~ 1", "y ~ 1 + x0 - x3"], trials(rows, 4), "--by-trial", by_trial=True)


@job("compare --combine linear", ("100 rows", 100), ("100,000 rows", 10**5))
def _(rows):
    return comparing(["y ~ 1 + x0 - x3"], trials(rows, 4), "--combine", "linear", combine="linear")


@job("compare --subsets", ("4 terms, 40 rows", (40, 4)), ("8 terms, 2,000 rows", (2000, 8)))
def _(size):
    data = trials(*size)
    return lambda: nlj.compare_subsets("y ~ 1 + .", data), ["compare", saved(data), "y ~ 1 + .", "--subsets"]


@job("evidence_function", ("100 rows", 100), ("1,000 rows", 1000))
def _(rows):
    import jax

    slope = jax.grad(nlj.evidence_function("y ~ 1 + x0", trials(rows, 4), "beta"))
    return lambda: float(slope(1.5, 2.0)), None


@job("support", ("20 tables", 20), ("100,000 tables", 10**5))
def _(rows):
    data = tables(rows)
    return lambda: nlj.support(data), ["support", saved(data)]


@job("ratings", ("30 conditions", 30), ("1,000 conditions", 1000))
def _(rows):
    data = tables(rows).assign(rating=lambda x: rng.normal(100 * x.a / (x.a + x.b), 9), study=np.arange(rows) % 6)
    return lambda: nlj.ratings(data), ["ratings", saved(data)]


def fitting(formula, data, *flags, **options):
    return lambda: nlj.fit(formula, data, **options).summary(), ["fit", saved(data), formula, *flags]


@job("fit", ("200 rows", 200), ("1,000,000 rows", 10**6))
def _(rows):
    return fitting(MODEL, trials(rows, 8))


@job("fit, columns", ("12 on 500 rows", (500, 12)), ("500 on 20,000 rows", (20_000, 500)))
def _(size):
    return fitting("y ~ 1 + .", trials(*size, 0.3 if size[1] < 99 else 0.02))


@job("fit, mixed gates", ("6 on 500 rows", (500, 6)), ("30 on 20,000 rows", (20_000, 30)))
def _(size):
    return fitting("y ~ (1 + .) - x3", trials(*size))


@job("fit --by", ("10 uneven groups", 10), ("500 uneven groups", 500))
def _(groups):
    return fitting(MODEL, uneven(groups), "--by", "lab", by="lab")


@job("posterior", ("100 rows", 100), ("1,000,000 rows", 10**6))
def _(rows):
    data = trials(rows, 4)
    return lambda: nlj.posterior(MODEL, data).summary(), ["fit", saved(data), MODEL, "--posterior"]


@job("fit --posterior --by", ("5 uneven groups", 5), ("50 uneven groups", 50))
def _(groups):
    data, formula = uneven(groups), "y ~ 1 + x0 - x3"

    def summaries():
        return nlj.fit(formula, data, by="lab").posterior().summary()

    return summaries, ["fit", saved(data), formula, "--posterior", "--by", "lab"]


@job("learn", ("8 on 500 rows", (500, 8)), ("100 on 50,000 rows", (50_000, 100)))
def _(size):
    data = trials(*size)
    return lambda: nlj.learn(data).summary(), ["learn", saved(data)]


@job("NoisyLogicalClassifier", ("8 on 500 rows", (500, 8)), ("50 on 20,000 rows", (20_000, 50)))
def _(size):
    data = trials(*size)
    return lambda: nlj.NoisyLogicalClassifier().fit(data.iloc[:, :-1], data.y), None


@job("fit_minibatch", ("8 on 5,000 rows", (5000, 8)), ("500 on 200,000 rows", (200_000, 500)))
def _(size):
    data, start = trials(*size, 0.3 if size[1] < 99 else 0.02).to_numpy(), chain(size[1])
    return lambda: nlj.fit_minibatch(start, data[:, :-1], data[:, -1]), None


@job("predict", ("8 on 100 rows", (100, 8)), ("20 on 1,000,000 rows", (10**6, 20)))
def _(size):
    data, model = trials(*size), chain(size[1])
    return lambda: nlj.predict(model, data), ["predict", "model.json", saved(data)]


@job("Circuit.log_prob", ("8 on 100 rows", (100, 8)), ("5,000 on 10,000 rows", (10_000, 5000)))
def _(size):
    x, model = rng.random(size) < 0.1, chain(size[1])
    return lambda: model.log_prob(x), None


@job("gradient of Circuit.log_prob", ("3 on 20,000 rows", (20_000, 3)), ("20 on 200,000 rows", (200_000, 20)))
def _(size):
    import jax

    x, y = rng.random(size) < 0.3, rng.random(size[0]) < 0.5
    model = nlj.circuit("y ~ (1 + .) - x1", rng.random(size[1] + 1) / 2, [f"x{i}" for i in range(size[1])])
    gradient = jax.jit(jax.grad(lambda weights, x, y: model.with_weights(weights).log_prob(x, y).sum()))
    return lambda: gradient(model.weights, x, y).block_until_ready(), None


@job("table", ("4 causes", 4), ("20 causes", 20))
def _(causes):
    model = chain(causes)
    return lambda: nlj.table(model), ["table", "model.json"]


@job("represent", ("4 causes", 4), ("16 causes", 16))
def _(causes):
    p = rng.random((2,) * causes)
    rows = pd.DataFrame(np.indices(p.shape).reshape(causes, -1).T).add_prefix("x").assign(probability=p.ravel())
    return lambda: nlj.represent(p), ["represent", saved(rows)]


@job("save and load", ("16 gates", 4), ("65,536 gates", 16))
def _(causes):
    model = nlj.represent(rng.random((2,) * causes))
    return lambda: (nlj.save(model, "model.json"), nlj.load("model.json")), None


@job("export, to_bif", ("4 causes", 4), ("300 causes", 300))
def _(causes):
    model = chain(causes)
    return lambda: nlj.to_bif(model, "net.bif", {".": 0.5}), ["export", "model.json", "--out=net.bif", "--prior=.=0.5"]


@job("to_pyagrum, from_network", ("4 causes", 4), ("300 causes", 300))
def _(causes):
    model = chain(causes)
    return lambda: nlj.from_network(nlj.to_pyagrum(model, {".": 0.5})), None


@job("draw", ("4 causes", 4), ("30 causes", 30))
def _(causes):
    model = chain(causes)
    return lambda: nlj.draw(model).savefig("circuit.png"), ["draw", "model.json", "--out", "circuit.png"]


@job("background", ("5 effects", 5), ("100 effects", 100))
def _(effects):
    data = pd.DataFrame({"colour": np.arange(effects) % 2, "state": [*rng.integers(2, size=effects - 1), "?"]})
    options = {"cause": 1, "features": "colour"}
    return lambda: nlj.Background().learn(data, **options), [
        "background",
        saved(data),
        "--cause",
        "1",
        "--features",
        "colour",
    ]


@job("background, many trials", ("6 effects, 20 trials", (6, 20)), ("50 effects, 500 trials", (50, 500)))
def _(size):
    design = {"colour": np.arange(size[0]) % 3}
    data = nlj.simulate(nlj.Background(), design, trials=size[1], categories="colour")
    return lambda: nlj.Background().learn(data, features="colour"), ["background", saved(data), "--features", "colour"]


@job("simulate_ratings, variance_ratio_test", ("60 people", 60), ("3,000 people", 3000))
def _(people):
    people, means = people - people % 3, np.linspace(0.2, 0.8, 18).reshape(2, 3, 3)

    def analyses():
        ratings = nlj.simulate_ratings(means, people)
        return nlj.main_effects(ratings), nlj.variance_ratio_test(ratings)

    return analyses, ["factorial", "variance-ratio-test", saved(nlj.simulate_ratings(means, people))]


def judgments(people):
    questions = pd.DataFrame(
        {"query": "e1", "c": [0, 0, 1, 1], "e1": None, "e2": [0, 1, 0, 1], "mean": [20, 25, 60, 80]}
    )
    data = questions.merge(pd.DataFrame({"participant": range(people)}), how="cross")
    data["rating"] = rng.normal(data.pop("mean"), 5).clip(0, 100)
    return data


@job("fit_background", ("30 people", 30), ("3,000 people", 3000))
def _(people):
    data = judgments(people)
    command = ["fit-background", saved(data), "--cause", "c", "--effects", "e1,e2", "--set", "shared=yes"]
    return lambda: nlj.fit_background(nlj.Background(shared=True), data, cause="c", effects=["e1", "e2"]), command


@job("simulate", ("100 data sets", 100), ("100,000 data sets", 10**5))
def _(count):
    model, flags = chain(3), ["--trials", "20", "--replicates", str(count), "--out", "out.csv"]
    return lambda: nlj.simulate(model, trials=20, replicates=count), ["simulate", "model.json", *flags]


def sweeping(spec):
    def inline(x):
        if isinstance(x, dict):
            return "{" + ", ".join(f"{json.dumps(key)} = {inline(value)}" for key, value in x.items()) + "}"
        return json.dumps(x)

    Path("spec.toml").write_text("\n".join(f"{key} = {inline(value)}" for key, value in spec.items()))
    return lambda: nlj.sweep(spec, tempfile.mkdtemp(dir=".")), ["sweep", "spec.toml", "--out", "results"]


@job("sweep, compare", ("2,000 data sets", 2000), ("5 sizes × 400,000", 400_000))
def _(count):
    return sweeping(experiment_2(count) | ({"trials": [4, 8, 16, 32, 64]} if count > 2000 else {}))


@job("sweep, fit", ("1,000 data sets", 1000), ("20,000 data sets", 20_000))
def _(count):
    return sweeping(experiment_2(count) | {"analysis": {"fit": "y ~ C(study) + A"}})


@job("sweep, causes", ("4, 20 data sets", [4]), ("4, 8 and 12", [4, 8, 12]))
def _(causes):
    truth = {"formula": "y ~ 1 + .", "weights": {".": "beta(1,5)"}}
    analysis = {"compare": ["y ~ 1", "y ~ 1 + ."], "fit": "y ~ 1 + ."}
    return sweeping({"replicates": 20, "trials": 4, "causes": causes, "truth": truth, "analysis": analysis})


def layers(causes, effects, links=3):
    """A saved network of causes with base rates above their effects; and its formulas without weights."""
    parents = {f"e{j}": [f"c{i}" for i in rng.choice(causes, min(links, causes), False)] for j in range(effects)}
    parents = {f"c{i}": [] for i in range(causes)} | parents
    formulas = "; ".join(f"{name} ~ {' + '.join(['1', *own])}" for name, own in parents.items())
    weights = [rng.uniform(*limits) for own in parents.values() for limits in [(0.02, 0.2), *[(0.3, 0.9)] * len(own)]]
    nlj.save(net := nlj.network(formulas).with_weights(weights), "net.json")
    return net, formulas


def with_gaps(frame, share=0.2):
    return frame.astype("Int8").mask(rng.random(frame.shape) < share)


@job("query", ("3 causes, 6 effects", (3, 6)), ("200 causes, 2,000 effects", (200, 2000)))
def _(size):
    net = layers(*size)[0]
    given = {f"e{j}": int(j < 12 and j % 3 > 0) for j in range(min(size[1], 100))}
    return lambda: net.query(given), ["query", "net.json", "--given", ",".join(f"{k}={v}" for k, v in given.items())]


@job("query, cases", ("100 of 6 effects", (100, 3, 6)), ("100,000 of 30 effects", (10**5, 10, 30)))
def _(size):
    net = layers(*size[1:])[0]
    cases = with_gaps(net.sample(size[0]).filter(like="e"))
    return lambda: net.query(cases), ["query", "net.json", saved(cases), "--out", "out.csv"]


@job("query --log-prob", ("100 of 6 effects", (100, 3, 6)), ("100,000 of 30 effects", (10**5, 10, 30)))
def _(size):
    net = layers(*size[1:])[0]
    cases = with_gaps(net.sample(size[0]).filter(like="e"))
    return lambda: net.log_prob(cases), ["query", "net.json", saved(cases), "--log-prob", "--out", "out.csv"]


@job("why, cases", ("100", 100), ("100,000", 10**5))
def _(rows):
    net = layers(6, 12)[0]
    cases = net.sample(rows).filter(like="e")
    return lambda: net.why("e0", cases), ["why", "net.json", "--effect", "e0", saved(cases)]


@job("why --stability", ("3 causes", 3), ("10 causes", 10))
def _(causes):
    net, given = layers(causes, 1, causes)[0], {"e0": 1, "c0": 1}
    flags = ["--effect", "e0", "--given", "e0=1,c0=1", "--stability", "0.7"]
    return lambda: net.why("e0", given, stability=0.7), ["why", "net.json", *flags]


@job("fit, network", ("9 nodes, 500 rows", (500, 3, 6)), ("90 nodes, 20,000 rows", (20_000, 30, 60)))
def _(size):
    net, formulas = layers(*size[1:])
    return fitting(formulas, net.sample(size[0]))


@job("fit --missing keep", ("9 nodes, 500 rows", (500, 3, 6)), ("26 nodes, 5,000 rows", (5000, 6, 20)))
def _(size):
    net, formulas = layers(*size[1:])
    return fitting(formulas, with_gaps(net.sample(size[0])), "--missing", "keep", missing="keep")


@job("compare --hidden", ("4 effects, 100 rows", (100, 4)), ("12 effects, 5,000 rows", (5000, 12)))
def _(size):
    net, formulas = layers(1, size[1])
    data = net.sample(size[0]).drop(columns="c0")
    return comparing([f"{', '.join(data)} ~ 1", formulas], data, "--hidden", "c0", hidden="c0")


@job(
    "learn --hidden", ("3 causes, 12 on 1,000 rows", (1000, 3, 12)), ("8 causes, 120 on 50,000 rows", (50_000, 8, 120))
)
def _(size):
    data = layers(*size[1:], links=2)[0].sample(size[0]).filter(like="e")
    return lambda: nlj.learn(data, hidden=10).summary(), ["learn", saved(data), "--hidden", "10"]


@job("learn --average", ("8 on 500 rows", (500, 8)), ("40 on 10,000 rows", (10_000, 40)))
def _(size):
    data = trials(*size).assign(age=rng.normal(50, 15, size[0]).round(1))
    return lambda: nlj.learn(data, average=True).summary(), ["learn", saved(data), "--average"]


@job("graphs", ("3 nodes, 30 rows", (30, 1, 2)), ("10 nodes, 2,000 rows", (2000, 4, 6)))
def _(size):
    data = layers(*size[1:], links=2)[0].sample(size[0])
    return lambda: nlj.graphs(data, list(data)).edges, ["graphs", saved(data), "--nodes", ",".join(data)]


@job("design", ("3 nodes", 2), ("8 nodes", 7))
def _(effects):
    links = [
        [f"e{j} ~ 1{{0.1}} + {'c' if j == 0 or star else f'e{j - 1}'}{{0.8}}" for j in range(effects)]
        for star in (0, 1)
    ]
    models = ["; ".join(["c ~ 1{0.3}", *formulas]) for formulas in links]
    return lambda: nlj.design(models), ["design", *models]


@job("simulate, network", ("9 nodes, 100 rows", (100, 3, 6)), ("90 nodes, 200,000 rows", (200_000, 30, 60)))
def _(size):
    net, flags = layers(*size[1:])[0], ["--trials", str(size[0]), "--out", "out.csv"]
    return lambda: nlj.simulate(net, trials=size[0]), ["simulate", "net.json", *flags]


@job("fit_judgments", ("30 people", 30), ("3,000 people", 3000))
def _(people):
    data = judgments(people)
    model = "c ~ 1{0.5}; e1, e2 ~ 1{b} + c{w}"
    command = ["ratings", saved(data), "--network", model, "--by", "participant"]
    return lambda: nlj.fit_judgments(model, data, by="participant"), command


def patient(causes, effects, present):
    """A network, and findings of which so many are present, also as an option."""
    given = {f"e{j}": int(j < present) for j in range(min(effects - 2, 2 * present))}
    return layers(causes, effects)[0], given, ["--given", ",".join(f"{k}={v}" for k, v in given.items())]


PATIENTS = ("4 causes, 2 findings present", (4, 8, 2)), ("200 causes, 15 present", (200, 500, 15))


@job("explain", *PATIENTS)
def _(size):
    net, given, flags = patient(*size)
    return lambda: net.explain(given), ["explain", "net.json", *flags]


@job("next-test", *PATIENTS)
def _(size):
    net, given, flags = patient(*size)
    return lambda: net.next_test(given, ["c0", "c1"]), ["next-test", "net.json", *flags, "--ask", "c0,c1"]


def people(count):
    """Each has 10 to 60 trials, and their own weight of x0."""
    person = np.arange(count).repeat(rng.integers(10, 61, count))
    x0 = rng.integers(2, size=len(person))
    y = rng.random(len(person)) < 1 - 0.8 * (1 - x0 * rng.beta(3, 3, count)[person])
    return pd.DataFrame({"person": person, "x0": x0, "y": y.astype(int)})


@job("compare --pool", ("12 people", 12), ("2,000 people", 2000))
def _(count):
    return comparing(["y ~ 1", "y ~ 1 + x0"], people(count), "--pool", "person", pool="person")


@job("fit --posterior --pool", ("12 people", 12), ("2,000 people", 2000))
def _(count):
    data, formula = people(count), "y ~ 1 + x0"
    command = ["fit", saved(data), formula, "--posterior", "--pool", "person"]
    return lambda: nlj.posterior(formula, data, pool="person").summary(), command


@job("compare, atleast", ("3 objects", 3), ("8 objects", 8))
def _(objects):
    data, prior = trials(20, 8, 0.5).iloc[:, 8 - objects :], "logical(1,0.3)"
    return comparing(["y ~ 1{0.1} + .", "y ~ 1{0.1} + atleast(2, .)"], data, "--prior", prior, prior=prior)


@job("graphs --show choices", ("5 people", 5), ("1,000 people", 1000))
def _(count):
    rows = np.arange(count * 30)
    data = pd.DataFrame(rng.integers(2, size=(len(rows), 3)), columns=list("ABC"))
    data = data.join(with_gaps(data, 0.7).add_prefix("do_")).assign(person=rows // 30, problem=rows // 6)
    data["judged"] = rng.choice(["none", "A>B", "A>B B>C", "C>A"], len(rows))
    options = {"background": 0.1, "link": 0.8, "by": "problem"}
    flags = ["--nodes=A,B,C", "--show=choices", "--judged=judged", "--participant=person"]
    command = ["graphs", saved(data), *flags, *(f"--{name}={value}" for name, value in options.items())]
    return lambda: nlj.graphs(data, list("ABC"), **options).choices("judged", "person"), command


JOBS["reproduce"] = (lambda _: (nlj.reproduce, ["reproduce"]), None)
JOBS["info"] = (lambda _: (nlj.info, ["info"]), None)


def drawn(name, shapes):
    """A job's name, with each of its sizes drawn uniformly in its logarithm."""
    _, small, large = RANGES[name]
    if isinstance(small, list):
        return f"{name}: {large[: shapes.integers(len(large)) + 1]}"
    ends = np.sort(np.log([small, large]), axis=0)
    return f"{name}: {np.exp(shapes.uniform(*ends)).round().astype(int).tolist()}"


def in_this_process(name):
    kind, _, shape = name.partition(": ")
    make, size = JOBS.get(name) or (RANGES[kind][0], json.loads(shape))
    call, command = make(size)
    # A full collection takes 0.1 s beside JAX. Without these, one that the setup left due would fall on either side.
    gc.collect()
    first = once(call)
    gc.collect()
    later = [once(call)]
    while sum(later) < LATER_SECONDS:
        later.append(once(call))
    print(json.dumps({"command": command, "times": [first, statistics.median(later)], "peak": peak_megabytes()}))


def measured(name, environment):
    """Its four times, of which a job with no command has two; and its peak memory."""
    with tempfile.TemporaryDirectory() as folder:
        options = OPTIONS | {"cwd": folder, "env": environment}
        found = json.loads(subprocess.run([sys.executable, Path(__file__).resolve(), "--here", name], **options).stdout)
        times = found["times"]
        options["env"] = environment | {"XDG_CACHE_HOME": folder}
        for run in range(2 if found["command"] else 0):
            words = [f"results{run}" if word == "results" else word for word in found["command"]]
            times.append(once(partial(subprocess.run, [sys.executable, "-m", "nlj", *words], **options)))
    return np.array([*times, *[np.nan] * (4 - len(times)), found["peak"]])


def shown(figure):
    return "" if np.isnan(figure) else f"{figure:.2g}" if figure < 10 else f"{figure:.0f}"


def row(checkout, name):
    return list(map(shown, measured(name, checkout)))


def row_beside(release, checkout, name):
    """One process's times vary by a tenth, so a row that looks slower is run again, and each side's least counts."""
    old = new = np.inf
    for _ in range(ATTEMPTS):
        old, new = np.minimum(old, measured(name, release)), np.minimum(new, measured(name, checkout))
        if not (new > SLOWER * old).any():
            break
    marks = np.where(new > SLOWER * old, " !", "")
    return [shown(a) and f"{shown(a)} → {shown(b)}{mark}" for a, b, mark in zip(old, new, marks, strict=True)]


def main(words):
    with working_copy() as checkout:
        if words[:1] == ["--random"]:
            shapes = np.random.default_rng(int(words[1]))
            return table(partial(row, checkout), words[2:], [drawn(name, shapes) for name in RANGES])
        if words[:1] != ["--beside"]:
            return table(partial(row, checkout), words)
        with released("0.3.0") as release:
            return table(partial(row_beside, release, checkout), words[1:])


def table(measure, words, names=JOBS):
    print("| job | first call | later | command | again | peak MB |\n|---|---|---|---|---|---|")
    for name in (name for name in names if not words or any(word in name for word in words)):
        try:
            print("|", " | ".join([name, *measure(name)]), "|", flush=True)
        except subprocess.SubprocessError as error:
            print("|", name, "|", type(error).__name__, (error.stderr or b"").decode()[-200:].strip(), "|", flush=True)


if __name__ == "__main__":
    in_this_process(sys.argv[2]) if sys.argv[1:2] == ["--here"] else main(sys.argv[1:])
