import logging

import known_integrals as known
import numpy as np
import pandas as pd
import pytest

import nlj
from nlj.analysis.models import dataset_of
from nlj.dataset.options import DataOptions
from nlj.inference import results
from nlj.inference.optimise import laplace
from nlj.inference.sampling import smc
from nlj.inference.sampling.samplers import Sampling
from nlj.model.named_priors import by_weight, parse_prior

TWO_CAUSES = {"A": [0, 1, 0, 1], "B": [0, 0, 1, 1]}


def holds(problem, method, most_error, **more):
    formula, data, options, value = problem
    found = nlj.evidence(formula, data, **options, **more)
    assert found.method == method
    assert found.error <= most_error
    assert found.log_evidence == pytest.approx(value, abs=3 * found.error + 1e-9)


@pytest.mark.parametrize("seed", range(16))
def test_large_tables(seed):
    holds(known.large_table(np.random.default_rng(seed)), "adaptive", 1.1e-6)


@pytest.mark.parametrize(("size", "method", "most_error"), [(2, "adaptive", 1.1e-6), (7, "sampled", 0.01)])
def test_weights_that_are_not_identified(size, method, most_error):
    holds(known.ridge(np.random.default_rng(size), size), method, most_error)


@pytest.mark.parametrize(("prior", "tolerance"), [("uniform", None), ("beta(2,5)", 0.005), ("logical(0.5)", 0.2)])
@pytest.mark.long_running
def test_many_coupled_weights(prior, tolerance):
    holds(known.wide_noisy_or(np.random.default_rng(1), prior), "sampled", tolerance or 0.01, tolerance=tolerance)


@pytest.mark.parametrize("seed", [0, 2])
def test_linear_rival_at_large_counts(seed):
    holds(known.linear_table(np.random.default_rng(seed)), "sampled", 0.04, tolerance=0.04)


def test_linear_rival_pressed_against_a_face_needs_no_smc(kernel_calls):
    """Both causes always give the effect. Along that face the posterior is Gaussian, and across it exponential."""
    n, rates, p = 10**7, np.array([0.1, 0.9, 0.7]), np.array([0.25, 0.75, 0.5])  # p is the maximum on the face
    slopes, curvatures = n * (rates / p - (1 - rates) / (1 - p)), n * (rates / p**2 + (1 - rates) / (1 - p) ** 2)
    assert slopes[0] + slopes[1:] == pytest.approx([0, 0], abs=1e-6)
    along = 2 * np.pi / np.sqrt(np.linalg.det(curvatures[0] + np.diag(curvatures[1:])))
    value = n * (rates @ np.log(p) + (1 - rates) @ np.log1p(-p)) + np.log(6 * along / (n - slopes[0]))
    data = {**TWO_CAUSES, "k": [*(n * rates).round(), n], "n": [n] * 4}
    holds(("k/n ~ 1 + A + B", data, {"combine": "linear"}, value), "sampled", 0.01)
    assert not kernel_calls


@pytest.mark.parametrize(
    ("formula", "prior"), [("1 +- A +- B", "beta(0.5,0.5)"), ("1 + (A - B) + (B - A)", "logical(0.8)")]
)
def test_windows_agree_with_the_exact_route(formula, prior):
    data = {**TWO_CAUSES, "k": [30, 200, 26, 90], "n": [250, 260, 240, 270]}
    exact = nlj.evidence(f"k/n ~ {formula}", data, prior=prior, tolerance=0)
    assert exact.method == "exact"
    holds((f"k/n ~ {formula}", data, {"prior": prior}, exact.log_evidence), "adaptive", 2e-6)


@pytest.mark.parametrize(("prior", "tolerance"), [("beta(0.001,1)", 1e-3), ("beta(0.05,0.05)", 0.02)])
def test_a_priors_spike_is_summed_as_a_point_mass(prior, tolerance):
    formula, data = "k/n ~ 1 + A + B", {"A": [0, 1], "B": [1, 1], "k": [150, 165], "n": [400, 400]}
    exact = nlj.evidence(formula, data, prior=prior, tolerance=0).log_evidence
    holds((formula, data, {"prior": prior}, exact), "adaptive", tolerance, tolerance=tolerance)


@pytest.mark.parametrize("prior", ["beta(0.001,1)", "logical(0.9)"])
def test_weights_that_sit_on_a_point_mass_are_sampled_by_importance(prior):
    """With no trials in common the evidence is a product of closed forms. Half of the weights have no events."""
    data = pd.DataFrame(np.eye(6, dtype=int)).add_prefix("x").assign(k=[0, 0, 0, 1, 40, 30_000], n=10**5)
    structure, likelihood, priors = laid_out("k/n ~ .", data, prior)
    modes = laplace.gaussians(structure, likelihood, priors)
    found, error, trusted = Sampling(structure, likelihood, priors, modes, results.Accuracy())._by_importance
    assert (trusted, error < 0.05) == (True, True)
    assert found == pytest.approx(nlj.evidence("k/n ~ .", data, prior=prior).log_evidence, abs=3 * error)


def test_smc_takes_over_from_chains_that_stick(monkeypatch):
    def stuck(sampler, seed, length, efficiency):
        while True:
            yield np.full((length, 2), seed % 97 / 97) + np.linspace(0, 1e-6, length)[:, None]

    monkeypatch.setattr("nlj.inference.sampling.importance.Sampler.chain", stuck)
    problem = "k/n ~ 1 + A", {"A": [0, 1], "k": [2, 6], "n": [8, 8]}
    found = nlj.posterior(*problem, method="sampled", max_draws=1000).mean
    assert found.tolist() == pytest.approx(nlj.posterior(*problem).mean.tolist(), abs=0.02)


def laid_out(formula, data, prior):
    dataset = dataset_of(formula, data, DataOptions())
    (structure,) = dataset.graph.nodes
    return structure, next(dataset.cells()).likelihood(structure), by_weight(parse_prior(prior), dataset.graph)


@pytest.mark.long_running
def test_both_samplers_on_a_nested_circuit():
    formula, prior = "k/n ~ 1 + A:B + (A - B) + (B - A) +- A[0]:B", {"A": "beta(2,1)"}
    data = {**TWO_CAUSES, "k": [2, 9, 4, 5], "n": [12] * 4}
    structure, likelihood, priors = laid_out(formula, data, prior)
    value = nlj.evidence(formula, data, prior=prior).log_evidence
    found, error = smc.Sampler(likelihood, priors, 1).log_evidence(0.02, 0, 1e10)
    assert found == pytest.approx(value, abs=3 * error)
    modes = laplace.gaussians(structure, likelihood, priors)
    found, error, trusted = Sampling(structure, likelihood, priors, modes, results.Accuracy())._by_importance
    assert trusted
    assert found == pytest.approx(value, abs=0.03)


def test_each_group_takes_its_own_route_and_keeps_its_answer():
    sizes = {"small": 10, "big": 10**6, "huge": 10**9}
    rows = [{"lab": lab, "A": a, "k": (2 + 3 * a) * n // 10, "n": n} for lab, n in sizes.items() for a in (0, 1)]
    data = pd.DataFrame(rows)
    found = nlj.evidence("k/n ~ 1 + A", data, by="lab")
    assert found.method.tolist() == ["exact", "adaptive", "adaptive"]
    for lab, own in data.groupby("lab"):
        assert nlj.evidence("k/n ~ 1 + A", own).log_evidence == pytest.approx(found.log_evidence[lab], rel=1e-14)


def test_forty_large_studies_share_one_step():
    rng = np.random.default_rng(0)
    base = rng.uniform(0.1, 0.6, 40).repeat(2)
    data = pd.DataFrame({"site": np.arange(80) // 2, "A": np.arange(80) % 2, "n": 100})
    data["k"] = rng.binomial(100, base + data.A * 0.3 * (1 - base))
    exact = nlj.evidence("k/n ~ C(site) + A", data, tolerance=0).log_evidence
    holds(("k/n ~ C(site) + A", data, {}, exact), "adaptive", 1.1e-6)


def test_seeds_repeat_and_differ():
    formula, data, _, _ = known.wide_noisy_or(np.random.default_rng(1), "uniform")
    first, again, other = (nlj.evidence(formula, data, seed=seed).log_evidence for seed in (1, 1, 2))
    assert first == again != other


def test_impossible_data_are_exact_at_any_size():
    found = nlj.evidence("k/n ~ A + B", {**TWO_CAUSES, "k": [1, 5e5, 5e5, 7e5], "n": [10**6] * 4})
    assert (found.log_evidence, found.error, found.method) == (-np.inf, 0, "exact")


def test_a_missed_tolerance_is_said(caplog, monkeypatch):
    monkeypatch.setitem(results._WORK, results.SAMPLED, 1)
    formula, data, _, value = known.wide_noisy_or(np.random.default_rng(1), "uniform")
    with caplog.at_level(logging.WARNING, "nlj"):
        found = nlj.evidence(formula, data, tolerance=0.002)
    assert found.log_evidence == pytest.approx(value, abs=3 * found.error)
    assert found.error > 0.002
    assert "0.002 was out of reach" in caplog.text


@pytest.mark.parametrize("tolerance", [-1, float("nan"), float("inf")])
def test_bad_tolerance(tolerance):
    with pytest.raises(nlj.InputError, match="tolerance"):
        nlj.evidence("k/n ~ 1", {"k": [1], "n": [2]}, tolerance=tolerance)


@pytest.mark.parametrize("function", [nlj.evidence, nlj.fit, nlj.posterior])
def test_bad_seed(function):
    with pytest.raises(nlj.InputError, match="seed"):
        function("k/n ~ 1", {"k": [1], "n": [2]}, seed=-1)


def test_posterior_on_windows_is_the_beta_it_must_be():
    from scipy.stats import beta

    # With no trials in common, A's weight has a Beta posterior of its own.
    data = {"A": [1, 0], "B": [0, 1], "k": [30, 600_000], "n": [10**6] * 2}
    found = nlj.posterior("k/n ~ A + B", data, prior={"A": "beta(2,1)"})
    laws = beta([32, 600_001], [999_971, 400_001])
    summary = found.summary()
    assert found.method == "adaptive"
    assert summary["mean"].to_numpy() == pytest.approx(laws.mean(), rel=1e-7)
    assert summary.sd.to_numpy() == pytest.approx(laws.std(), rel=1e-5)
    assert (np.abs(summary.lower - laws.ppf(0.025)) < 2e-3 * laws.std()).all()
    assert found.predict({"A": [0], "B": [1]}) == pytest.approx(laws.mean()[1], abs=1e-5)


def test_strength_at_large_counts_is_the_posterior_mean():
    table = {"a": [30], "b": [9970], "c": [1024], "d": [998_976]}
    mean = nlj.posterior("k/n ~ 1 + A", {"A": [1, 0], "k": [30, 1024], "n": [10**4, 10**6]}).mean["A"]
    assert nlj.support(table).strength[0] == pytest.approx(mean, rel=1e-6)


def test_kale_stimuli(shared):
    data = pd.read_csv(shared / "data/human/kale_2021_exp1_long.csv")
    found = nlj.evidence("k/n ~ 1 + gene - treatment", data, by="stimulus")
    some = data[data.stimulus.isin([70, 100])]
    exact = nlj.evidence("k/n ~ 1 + gene - treatment", some, by="stimulus", tolerance=0).log_evidence
    assert found.error.max() < 1.1e-6
    assert found.log_evidence[exact.index].to_numpy() == pytest.approx(exact.to_numpy(), abs=1e-6)


def test_no_digits_are_lost_at_a_trillion_trials():
    n = 10**12
    found = nlj.support({name: [n // 2] for name in "abcd"}).iloc[0]
    assert found.support == pytest.approx(np.log(np.pi / n) / 2, abs=3 * found.error)
    assert found.error < 0.002


@pytest.mark.long_running
def test_smc_in_thirty_dimensions_is_not_biased_by_its_own_proposals():
    x = np.random.default_rng(0).random((120, 30)) < 0.15
    data = pd.DataFrame(x).add_prefix("x").assign(y=x[:, :3].any(1))
    _, likelihood, priors = laid_out("y ~ 1 + .", data, "logical(1)")
    found, error = smc.Sampler(likelihood, priors, 0).log_evidence(0.3, 0, 1e10)
    assert found == pytest.approx(-31 * np.log(2), abs=3 * error)


def test_subsets_of_a_small_table_compile_nothing(compiles):
    """Each would fit an exact grid, which would take seconds."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.random((100, 6)) < 0.3).add_prefix("x")
    data["y"] = rng.random(100) < 0.1 + 0.6 * data.x0
    models = nlj.compare_subsets("y ~ 1 + .", data).models.set_index("model")
    assert not compiles
    largest = models.loc["y ~ 1 + x0 + x1 + x2 + x3"]
    assert abs(largest.log_evidence - nlj.evidence(largest.name, data).log_evidence) <= 3 * largest.error + 1e-9
