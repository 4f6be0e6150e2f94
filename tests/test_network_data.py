"""Networks on data with interventions, gaps and hidden variables, against sums over every unknown value."""

import json
import pickle
from itertools import product

import numpy as np
import pandas as pd
import pytest
from every_toss import random_model
from reference import features, is_on, text, truth
from scipy.optimize import minimize
from scipy.special import logsumexp

import nlj
from nlj.analysis.models import dataset_of
from nlj.dataset.options import DataOptions
from nlj.inference import incomplete
from nlj.likelihood.circuits import Weights
from nlj.model.priors import Prior

CHAIN = "A ~ 1; B ~ 1 + A; C ~ 1 + B"


class Reference:
    """A random network whose terms have free, shared and fixed weights."""

    def __init__(self, seed, nodes=3, most_free=4, plain=False):
        rng, self.names = np.random.default_rng(seed), "ABCDE"[:nodes]
        while True:
            self.models, self.ties, self.free = {}, {}, []
            for place, name in enumerate(self.names):
                causes = list(self.names[:place])
                rest = [("+", (cause,)) for cause in causes] if plain or not place else random_model(rng, causes, 2)
                self.models[name] = model = [("+", ()), *rest] if plain or not place else [("+", rest), ("+", ())]
                choices = [None] if plain else [None, None, "u", "w", 0.3, 0.7]
                self.ties[name] = {f: choices[rng.integers(len(choices))] for f in features(model)}
                self.free += [tie or (name, f) for f, tie in self.ties[name].items() if not isinstance(tie, float)]
            self.free = list(dict.fromkeys(self.free))
            worlds = [dict(zip(self.names, states, strict=True)) for states in product((0, 1), repeat=nodes)]
            halves = np.full((len(self.free), 1), 0.5)
            is_uncertain = (0 < self.chance(name, world, halves)[0] < 0.999 for name in self.names for world in worlds)
            if plain or (2 <= len(self.free) <= most_free and all(is_uncertain)):
                break
        given = {name: {f: tie for f, tie in ties.items() if tie} for name, ties in self.ties.items()}
        self.text = "; ".join(f"{name} ~ {text(model, given[name])}" for name, model in self.models.items())

    def chance(self, name, world, weights):
        """Of presence, for `weights[weight, point]`."""
        own = {
            f: tie if isinstance(tie, float) else weights[self.free.index(tie or (name, f))]
            for f, tie in self.ties[name].items()
        }
        total = np.zeros(weights.shape[1:])
        for coins in product((False, True), repeat=len(own)):
            if truth(self.models[name], {f: up and is_on(f, world) for f, up in zip(own, coins, strict=True)}):
                total = total + np.prod(
                    np.broadcast_arrays(*(w if up else 1 - w for w, up in zip(own.values(), coins, strict=True))), 0
                )
        return total

    def log_likelihood(self, data, weights):
        worlds = [dict(zip(self.names, states, strict=True)) for states in product((0, 1), repeat=len(self.names))]
        chances = [{name: self.chance(name, world, weights) for name in self.names} for world in worlds]
        total = 0
        for row, count in data.fillna(-1).value_counts().items():
            row, probability = dict(zip(data.columns, row, strict=True)), 0
            for world, chance in zip(worlds, chances, strict=True):
                if all(row.get(name, -1) in (-1, world[name]) for name in self.names):
                    factors = [
                        chance[n] if world[n] else 1 - chance[n] for n in self.names if row.get(f"do_{n}", -1) < 0
                    ]
                    probability = probability + np.prod(factors, 0)
            total = total + count * np.log(probability)
        return total

    def log_evidence(self, data, nodes):
        points, masses = np.polynomial.legendre.leggauss(nodes)
        grid = np.indices((nodes,) * len(self.free)).reshape(len(self.free), -1)
        return logsumexp(self.log_likelihood(data, (points[grid] + 1) / 2) + np.log(masses[grid] / 2).sum(0))

    def data(self, seed, rows, gaps, hidden=None):
        """Of random states, which no weights fit well."""
        rng = np.random.default_rng(seed)
        states = rng.choice(2 ** len(self.names), rows, p=rng.dirichlet(np.ones(2 ** len(self.names))))
        values = pd.DataFrame(states[:, None] >> np.arange(len(self.names))[None] & 1, columns=list(self.names))
        seen = values.where(rng.random(values.shape) >= gaps).assign(trial=np.arange(rows))
        is_set = rng.random(rows) < 0.2
        seen = seen.assign(B=seen.B.mask(is_set, values.B), do_B=values.B.where(is_set))
        return seen.drop(columns=[hidden] if hidden else [])


@pytest.fixture(params=["stacked", "in layers"])
def layout(request, monkeypatch):
    if request.param == "in layers":
        monkeypatch.setattr("nlj.dataset.entangled._STACK_ENTRIES", -1)
    return request.param


def test_evidence_agrees_with_a_sum_over_every_unknown(layout):
    for seed in range(12):
        model, hidden = Reference(seed, most_free=3), "A" if seed % 4 == 3 else None
        data = model.data(seed, 6, 0.3 * (seed % 4 > 0), hidden)
        found = nlj.evidence(model.text, data, missing="keep", hidden=hidden)
        assert (found.method, found.error) == ("exact", 0)
        assert found.log_evidence == pytest.approx(model.log_evidence(data, 24), abs=1e-10), model.text


def test_derivatives_agree_with_differences(layout):
    for seed in range(8):
        model = Reference(seed, nodes=4, most_free=8)
        data, size = model.data(seed, 40, 0.3), len(model.free)
        observed = dataset_of(model.text, data, DataOptions(missing="keep"))
        weights, step = np.random.default_rng(seed).uniform(0.1, 0.9, size), 1e-4 * np.eye(size)
        value, gradient, curvature = 0, np.zeros(size), np.zeros((size, size))
        for structure, _, places, _, counts in observed.blocks([Prior()] * size):
            own = Weights.of(weights[places].T)
            at = counts.likelihood(structure).derivatives(own, np.zeros((0, len(places))), np.arange(len(places)))
            for member, place in enumerate(places):
                value, gradient[place] = value + at.value[member], at.gradient[:, member]
                curvature[np.ix_(place, place)] = at.curvature[..., member]

        def reference(moves, model=model, data=data, weights=weights):
            return model.log_likelihood(data, np.moveaxis(weights[(None,) * (moves.ndim - 1)] + moves, -1, 0))

        assert value == pytest.approx(reference(0 * step)[0], abs=1e-9)
        np.testing.assert_allclose(gradient, (reference(step) - reference(-step)) / 2e-4, rtol=1e-5, atol=1e-5)
        corners = [a * b * reference(a * step[:, None] + b * step[None]) for a in (1, -1) for b in (1, -1)]
        if layout == "stacked":
            np.testing.assert_allclose(curvature, -sum(corners) / 4e-8, rtol=1e-4, atol=1e-3)


def test_no_fit_lies_under_a_search_from_many_starts():
    for seed in range(6):
        model, hidden = Reference(seed, plain=seed < 3), "A" if seed % 3 == 2 else None
        data, size = model.data(seed, 60, 0.3, hidden), len(model.free)
        found = nlj.fit(model.text, data, missing="keep", hidden=hidden)
        at_fit = model.log_likelihood(data, found.weights.to_numpy()[:, None])[0]
        assert found.log_likelihood == pytest.approx(at_fit, abs=1e-8)
        assert found.network.with_weights(found.weights.to_numpy()).log_prob(data).sum() == pytest.approx(at_fit)

        def with_slope(weights, model=model, data=data, size=size):
            values = -model.log_likelihood(data, weights[:, None] + 1e-7 * np.eye(size, size + 1))
            return values[-1], (values[:-1] - values[-1]) / 1e-7

        starts = np.random.default_rng(seed).random((size, 4000)) ** 2
        for start in starts.T[np.argsort(-model.log_likelihood(data, starts))[:2]]:
            best = minimize(with_slope, start, jac=True, bounds=[(1e-6, 1 - 1e-6)] * size, options={"maxiter": 25})
            assert found.log_likelihood > -best.fun - 1e-7, model.text


def test_stated_errors_cover_the_true_ones_with_gaps(monkeypatch):
    problems = [(Reference(seed, most_free=3), seed) for seed in range(5)]
    exact = [nlj.evidence(model.text, model.data(seed, 30, 0.3), missing="keep") for model, seed in problems]
    monkeypatch.setattr(incomplete, "_MAX_NODES", 0)
    sampled = [nlj.evidence(model.text, model.data(seed, 30, 0.3), missing="keep") for model, seed in problems]
    assert {each.method for each in exact} == {"exact"}
    assert sum(each.method == "sampled" for each in sampled) >= 4
    for true, found in zip(exact, sampled, strict=True):
        assert abs(found.log_evidence - true.log_evidence) <= 4 * found.error < 0.05


def test_complete_data_split_by_node():
    data = nlj.network("A ~ 1{0.4}; B, C ~ 1{0.2} + A{0.6}; D ~ 1{0.7} - B{0.5}").sample(300, seed=1)
    data["lab"], formulas = data.index % 2, ["A ~ 1", "B ~ 1 + A", "C ~ 1 + A", "D ~ 1 +- B"]
    whole = nlj.fit("A ~ 1; B, C ~ 1 + A; D ~ 1 +- B", data, by="lab", prior={"A": "beta(3,2)"})
    apart = [
        nlj.fit(each, data, by="lab", prior={"A": "beta(3,2)"} if "+ A" in each else "uniform") for each in formulas
    ]
    expected = pd.concat([each.summary() for each in apart]).sort_values("lab", kind="stable", ignore_index=True)
    columns = ["lab", "term", "gate", "weight", "identified", "lower", "upper"]
    pd.testing.assert_frame_equal(whole.summary()[columns], expected[columns], atol=1e-6)
    assert whole.summary().effect[:7].tolist() == list("ABBCCDD")
    for score in ("log_likelihood", "aic", "bic"):
        np.testing.assert_allclose(getattr(whole, score), sum(getattr(each, score) for each in apart))
    assert str(whole.network[0]).endswith(f"- B{{{apart[3].weights.B[0]:.6g}}}")
    together = nlj.evidence(formulas, data[:40], by="lab").log_evidence
    np.testing.assert_allclose(together, sum(nlj.evidence(each, data[:40], by="lab").log_evidence for each in formulas))
    belief = nlj.posterior(formulas, data[:40])
    alone = pd.concat([nlj.posterior(each, data[:40]).summary() for each in formulas], ignore_index=True)
    pd.testing.assert_frame_equal(
        belief.summary()[["gate", "mean", "sd", "upper"]], alone[["gate", "mean", "sd", "upper"]]
    )
    draws = belief.draws.reshape(-1, 7)
    np.testing.assert_allclose(draws.mean(0), belief.mean, atol=0.03)
    assert abs(np.corrcoef(draws[:, 1], draws[:, 3])[0, 1]) < 0.1


def test_trial_by_trial_and_by_group_with_gaps():
    data = Reference(0).data(1, 9, 0.3).assign(lab=list("xyxxyxyyx"))
    running = nlj.compare([CHAIN], data, by="lab", by_trial=True, missing="keep")
    for record in running.itertuples():
        so_far = data[(data.lab == record.lab) & (data.index <= record.row)]
        assert record.log_evidence == pytest.approx(nlj.evidence(CHAIN, so_far, missing="keep").log_evidence, abs=1e-11)
    by_lab = nlj.evidence(CHAIN, data, by="lab", missing="keep").log_evidence
    np.testing.assert_allclose(by_lab, running.groupby("lab").log_evidence.last())


def test_a_set_effect_does_not_count_in_any_spelling():
    data = pd.DataFrame({"A": [0, 0, 1, 1, 1], "y": [0, 1, 1, 0, 0], "do_y": [None, None, None, 0, 0]})
    listed = data.drop(columns="do_y").assign(action=["none", "", "A", "y", "A, y"])
    expected = nlj.evidence("y ~ 1 + A", data[:3].drop(columns="do_y")).log_evidence
    for found in (nlj.evidence("y ~ 1 + A", data), nlj.evidence("y ~ 1 + A", listed, do="action")):
        assert found.log_evidence == pytest.approx(expected)
    assert nlj.evidence(
        "y ~ 1 + .", data.assign(y=[0, 1, 1, None, None]), missing="keep"
    ).log_evidence == pytest.approx(expected)


def test_hidden_causes_leave_open_only_what_they_must():
    truth = nlj.network("H ~ 1{0.4}; A, B, C ~ 1{0.1} + H{0.8}")
    data = truth.sample(3000).drop(columns="H")
    three = nlj.fit("H ~ 1; A, B, C ~ 1 + H", data, hidden="H")
    summary = three.summary()
    assert summary.identified.all()
    assert ((summary.lower - 0.02 < truth.weights) & (truth.weights < summary.upper + 0.02)).all()
    two = nlj.fit("H ~ 1; A, B ~ 1 + H", data, hidden="H")
    assert not two.identified.any()
    assert two.aic == pytest.approx(2 * 3 - 2 * two.log_likelihood)
    answers = two.network.query({"A": 1})
    assert answers["B"] == pytest.approx(data.B[data.A == 1].mean(), abs=1e-5)
    assert np.isnan(answers["H"])
    twins = nlj.network("G ~ 1{0.2}; H ~ 1{0.5}; A, B, C ~ 1{0.05} + G{0.9} + H{0.1}; D, E ~ 1{0.05} + G{0.1} + H{0.9}")
    swapped = nlj.fit(
        "G, H ~ 1; A, B, C, D, E ~ 1{0.05} + G + H", twins.sample(3000).drop(columns=["G", "H"]), hidden=["G", "H"]
    )
    assert not swapped.identified.any()


def test_a_posterior_with_gaps_has_the_exact_means():
    model = Reference(2, most_free=3)
    data, size = model.data(2, 12, 0.3), len(model.free)
    points, masses = np.polynomial.legendre.leggauss(30)
    grid = np.indices((30,) * size).reshape(size, -1)
    weights = (points[grid] + 1) / 2
    posterior = np.exp(model.log_likelihood(data, weights)) * masses[grid].prod(0)
    found = nlj.posterior(model.text, data, missing="keep")
    summary = found.summary()
    assert found.method == "sampled"
    assert (abs(summary["mean"] - weights @ posterior / posterior.sum()) <= 4 * summary.error + 1e-9).all()
    expected = model.chance("B", {"A": 1}, weights) @ posterior / posterior.sum()
    assert found.predict({"A": [1]}).B[0] == pytest.approx(expected, abs=0.03)


def test_a_compiled_fit_gives_the_same_answer(monkeypatch, kernel_calls):
    data = Reference(0).data(1, 400, 0.2).assign(half=np.arange(400) % 2)
    expected = nlj.fit(CHAIN, data, missing="keep", by="half").weights
    monkeypatch.setattr("nlj.util.costs.COMPILE_WORK", 0)
    pd.testing.assert_frame_equal(nlj.fit(CHAIN, data, missing="keep", by="half").weights, expected, atol=1e-6)
    assert len(kernel_calls) == 1


def test_a_layer_too_large_to_profile_says_so(monkeypatch, caplog):
    data = Reference(0).data(1, 200, 0.2).assign(x=0)
    expected = nlj.fit(CHAIN + " + x", data, missing="keep")
    monkeypatch.setattr("nlj.dataset.entangled._STACK_ENTRIES", -1)
    np.testing.assert_allclose(
        nlj.fit(CHAIN + " + x", data, missing="keep").summary().upper, expected.summary().upper, atol=2e-3
    )
    monkeypatch.setattr("nlj.inference.optimise.maximum.PROFILE_BUDGET", 0)
    found = nlj.fit(CHAIN + " + x", data, missing="keep")
    assert found.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-8)
    assert found.summary().identified.tolist() == expected.identified.tolist() == [True] * 5 + [False]
    assert found.summary().lower.isna().all()
    assert "too many to profile" in caplog.text
    assert found.predict({"B": [1, 1], "x": [0, 1]}).C.isna().tolist() == [False, True]


@pytest.mark.parametrize("model", ["B ~ 1 + A", CHAIN])
def test_a_fit_travels_to_another_process(model):
    found = nlj.fit(model, Reference(0).data(1, 50, 0))
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(found)).summary(), found.summary())


def test_predictions_use_what_an_effect_does_not_cause():
    net = nlj.network("A ~ 1{0.3}; B, C ~ 1{0.1} + A{0.8}; D ~ B{0.5}")
    found = nlj.predict(net, {"A": [1, None], "B": [0, 0], "C": [1, 1], "D": [0, 0], "note": ["x", "y"]})
    assert found.columns.tolist() == [*"ABCD", "note", *(f"probability_{name}" for name in "ABCD")]
    assert found.probability_A.tolist() == [pytest.approx(0.3)] * 2
    assert found.probability_B.tolist() == pytest.approx([0.82, net.query({"C": 1})["B"]])


def test_predictions_line_up_with_a_frame_that_has_an_empty_row():
    net = nlj.network("A ~ 1{0.3}; B ~ 1{0.1} + A{0.8}")
    found = nlj.predict(net, pd.DataFrame({"A": [None, 1], "B": [None, 0]}))
    assert found.probability_B.tolist() == pytest.approx([0.316, 0.82])
    with pytest.raises(nlj.InputError, match="no column of the cases names a variable"):
        nlj.predict(net, {"other": [1]})


def test_an_effects_level_must_occur_unless_it_was_drawn():
    with pytest.raises(nlj.InputError, match="no level 'poss': did you mean 'pos'"):
        nlj.fit("A ~ 1; test[poss] ~ 1 + A", {"A": [0, 1], "test": ["neg", "pos"]})
    never = nlj.network("test[pos], t[>3] ~ 1{0}").sample(5)
    assert nlj.fit("test[pos], t[>3] ~ 1", never).weights.tolist() == [0, 0]


@pytest.mark.parametrize("missing", ["error", "drop", "keep"])
def test_a_gap_that_is_asked_about_is_a_value_as_in_one_formula(missing):
    data = {"age": [20, 30, 60, 70, None, None, None], "y": [0, 1, 1, 0, 1, 1, 0], "z": [1] * 7}
    formula = "y ~ 1 + age[>50] + age[NA]"
    alone = nlj.evidence(formula, data).log_evidence
    assert nlj.evidence(f"{formula}; z ~ 1{{1}}", data, missing=missing).log_evidence == pytest.approx(alone)


def test_a_saved_network_is_compared_as_it_is_and_fitted_anew(tmp_path):
    net = nlj.network("A ~ 1{0.3}; B ~ 1{0.1} + A{0.8}")
    data = net.sample(50)
    nlj.save(net, tmp_path / "net.json")
    (tmp_path / "free.nlj").write_text("A ~ 1  # a base rate\nB ~ 1 + A\n")
    found = nlj.compare([tmp_path / "net.json", net, tmp_path / "free.nlj"], data).log_evidence
    assert found[:2].tolist() == [pytest.approx(net.log_prob(data).sum())] * 2
    assert found[2] == pytest.approx(nlj.evidence("A ~ 1; B ~ 1 + A", data).log_evidence)
    nlj.save(nlj.network("A ~ 1; B ~ 1{0.1} + A").with_weights([0.3, 0.8]), tmp_path / "net.json")
    assert nlj.fit(tmp_path / "net.json", data).weights["A ~ 1"] == pytest.approx(data.A.mean())


@pytest.mark.parametrize(
    ("models", "options", "words"),
    [
        (["B ~ 1 + A", "A ~ 1 + B"], {"missing": "drop"}, "A ~ 1;"),
        (["A ~ 1; B ~ 1 + A", "B ~ 1 + A"], {"missing": "keep"}, "no formula for A.*A ~ 1"),
        (["H ~ 1; B ~ 1 + H"], {}, "no column 'H'.*--hidden H"),
        (["B ~ 1 + H"], {"hidden": "H"}, "H needs a formula"),
        (["B ~ 1 + A"], {"missing": "keep"}, "row 1: A is unknown.*A ~ 1"),
        ([CHAIN], {}, "is missing.*keep"),
        ([CHAIN], {"missing": "keep", "prior": {"C ~ A": "beta(2,2)"}}, "no free weight"),
        (["A ~ 1 + B; B/C ~ 1"], {"missing": "drop"}, "B/C is a count, and cannot be a cause"),
        (["A ~ 1; B/C ~ 1 + A"], {"missing": "keep", "combine": "linear"}, "cannot sum over gaps"),
    ],
)
def test_refusals_name_their_cause(models, options, words):
    with pytest.raises(nlj.InputError, match=words):
        nlj.compare(models, {"A": [0, None, 1], "B": [1, 1, 0], "C": [1, 1, 1]}, **options)


def test_impossible_data_name_their_row(caplog):
    data = {"A": [None, 0, 1], "B": [1, None, 0], "C": [1, 1, 0]}
    with pytest.raises(nlj.InputError, match=r"row 1: .*C = 1 has probability 0"):
        nlj.fit("A ~ 1; B ~ A; C ~ B", data, missing="keep")
    assert nlj.compare(["A ~ 1; B ~ A; C ~ B", CHAIN], data, missing="keep").probability.tolist() == [0, 1]
    assert "row 1" in caplog.text


def test_too_many_unknowns_are_refused_at_once():
    causes = [f"h{i}" for i in range(50)]
    with pytest.raises(nlj.TooLargeError, match="50 entangled"):
        nlj.evidence(f"{', '.join(causes)} ~ 1; y ~ {' + '.join(causes)}", {"y": [0, 1]}, hidden=causes)


def test_house_votes_keep_their_gaps(shared):
    data = pd.read_csv(shared / "data" / "real" / "house_votes_blanks.csv")
    votes = data.columns.drop("republican").tolist()
    model = f"{', '.join(votes)} ~ 1; republican ~ 1 + physician_fee_freeze + education_spending - mx_missile"
    found = nlj.fit(model, data, missing="keep")
    assert found.network.log_prob(data).sum() == pytest.approx(found.log_likelihood, abs=1e-8)
    dropped = nlj.fit(model, data, missing="drop")
    assert found.log_likelihood > dropped.network.log_prob(data).sum() + 1
    assert found.weights["crime ~ 1"] == pytest.approx(data.crime.mean())


def test_simulated_trials_follow_the_design():
    net = nlj.network("B ~ 1{0.1} + A{0.8}; C ~ 1{0.2} + B{0.5}")
    design = {"cell": list("xyz"), "A": [0, 1, 1], "do_B": [None, None, 0], "n": [3000, 2000, 1000]}
    drawn = nlj.simulate(net, design, trials="n", replicates=3, seed=4)
    assert drawn.columns.tolist() == ["replicate", "cell", "A", "B", "C", "do_B"]
    assert drawn.groupby("cell").C.mean().tolist() == pytest.approx([0.24, 0.528, 0.2], abs=0.02)
    pd.testing.assert_frame_equal(drawn[:6000], nlj.simulate(net, design, trials="n", seed=4))
    np.testing.assert_allclose(nlj.fit("B ~ 1 + A; C ~ 1 + B", drawn).weights, net.weights, atol=0.02)
    assert nlj.simulate(net, trials=2).A.tolist() == [0, 0, 1, 1]


def test_a_sweep_of_networks_agrees_with_its_own_data(tmp_path):
    rivals = ["A ~ 1{0.5}; B ~ 1{0.1} + A{w}; C ~ 1{0.1} + B{w}", "A ~ 1{0.5}; B, C ~ 1{0.1} + A{w}"]
    spec = {
        "replicates": 6,
        "trials": 8,
        "design": {"do_B": ["free", 1]},
        "truth": {
            "formula": rivals[0].replace("1{0.5}", "1"),
            "weights": {"w": [0.5, 0.9], "A~1": "beta(20,20)"},
            "missing": 0.2,
        },
        "analysis": {"compare": rivals, "fit": rivals[0], "likelihood": True},
    }
    swept = nlj.sweep(spec, tmp_path / "results")
    rows = swept.rows()
    assert rows["true_A ~ 1"].between(0.25, 0.75).all()
    assert rows["true_A ~ 1"].nunique() == 12
    for data_set in (0, 7):
        data, own = swept.data([data_set]).drop(columns="data_set"), rows[rows.data_set == data_set]
        assert 0 < data[list("ABC")].isna().sum().sum() < 20
        np.testing.assert_allclose(own.log_evidence[:2], nlj.compare(rivals, data, missing="keep").log_evidence)
        assert own.weight_w.iloc[0] == pytest.approx(nlj.fit(rivals[0], data, missing="keep").weights["w"], abs=1e-5)
    assert swept.recovery().best[2] > 0.8
    assert swept.estimates().bias.abs().max() < 0.2


def test_a_sweep_reads_dots_and_hidden_names_as_fit_does(tmp_path):
    truth = {"formula": "h ~ 1{0.2} + x{0.5}; a, b ~ 1{0.1} + h{0.8}"}
    analysis = {"fit": "a ~ 1 + .; b ~ 1", "hidden": ["H"]}
    swept = nlj.sweep({"replicates": 2, "trials": 20, "truth": truth, "analysis": analysis}, tmp_path / "results")
    data = swept.data([1])
    assert data.columns.tolist() == ["x", "a", "b", "data_set"]
    expected = nlj.fit("a ~ 1 + x; b ~ 1", data).weights["a ~ x"]
    assert swept.rows()["weight_a ~ x"].iloc[1] == pytest.approx(expected, abs=1e-6)
    with pytest.raises(nlj.InputError, match="hidden variable hh has no formula"):
        nlj.sweep(
            {"replicates": 2, "trials": 5, "truth": truth, "analysis": analysis | {"hidden": ["hh"]}}, tmp_path / "b"
        )


def test_networks_on_the_command_line(run):
    model = "H ~ 1{0.4}; A, B, C ~ 1{0.1} + H{w}"
    assert run("simulate", model, "--weights", "w=0.8", "--trials", 400, "--out", "data.csv")[0] == 0
    pd.read_csv("data.csv").drop(columns="H").to_csv("data.csv", index=False)
    _, out, _ = run("fit", "data.csv", model, "--hidden", "H", "--save", "net.json", "--json")
    (record,) = json.loads(out)
    assert (record["effect"], record["term"], record["lower"] < 0.8 < record["upper"]) == ("A, B, C", "w", True)
    _, out, _ = run("predict", "net.json", "data.csv", "--json")
    first = json.loads(out)[0]
    assert first["probability_A"] == pytest.approx(
        nlj.load("net.json").query({name: first[name] for name in "BC"})["A"]
    )
    assert run("export", "net.json", "--out", "net.bif")[0] == 0
    assert nlj.network("net.bif").query({"A": 1})["H"] == pytest.approx(nlj.load("net.json").query({"A": 1})["H"])
    assert "one circuit" in run("table", "net.json")[2]


def test_a_network_with_no_free_weight_lists_its_fixed_ones():
    rows = nlj.fit("A ~ 1{0.25}; B ~ 1{0.1} + A{0.5}", {"A": [0, 1, 1], "B": [0, 1, 0]}).summary()
    assert rows[["effect", "term", "weight", "upper"]].to_numpy().tolist() == [
        ["A", "1", 0.25, 0.25],
        ["B", "1", 0.1, 0.1],
        ["B", "A", 0.5, 0.5],
    ]
    assert rows.log_likelihood.tolist() == pytest.approx([np.log(0.75 * 0.9 * 0.25**2 * 0.55 * 0.45)] * 3)


def test_profiles_with_gaps_agree_in_a_shared_metric(monkeypatch):
    data = Reference(0).data(1, 400, 0.2)
    expected = nlj.fit(CHAIN, data, missing="keep").summary()[["weight", "lower", "upper"]]
    monkeypatch.setattr("nlj.likelihood.protocol._COSTLY_CURVATURE", 0)
    found = nlj.fit(CHAIN, data, missing="keep").summary()[["weight", "lower", "upper"]]
    pd.testing.assert_frame_equal(found, expected, atol=1e-4)
