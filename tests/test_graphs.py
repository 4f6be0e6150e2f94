from itertools import product

import numpy as np
import pandas as pd
import pytest
from every_graph import Graph, acyclic_graphs, information, name, simulated
from scipy.special import logsumexp

import nlj
from nlj.kernels import dags

ABC = ["A", "B", "C"]
KINDS = [
    *product([0.15, "b", "shared", None], [0.8, "w", "shared", None], [False]),
    *[(0.15, "w", True), (None, "w", True), ("shared", "shared", True), ("b", None, True), (None, None, True)],
]


def with_weights(frame):
    return frame.assign(b=np.resize([0.1, 0.3, 0.1], len(frame)), w=np.resize([0.9, 0.9, 0.5, 0.5], len(frame)))


def setting_of(record):
    return {column[3:]: value for column, value in record.items() if column.startswith("do_") and pd.notna(value)}


@pytest.mark.parametrize(("nodes", "most", "count"), [(2, 1, 3), (3, 2, 25), (4, 3, 543), (5, 4, 29281), (4, 1, 125)])
def test_sums_over_sets_agree_with_listing_every_graph(nodes, most, count):
    sets, graphs = dags.parent_sets(nodes, most), dags.every_dag(nodes, most)
    assert graphs.shape[1] == count
    scores = np.random.default_rng(nodes).normal(size=(*sets.shape, 4)) * np.array([0, 1, 30, 1e4])
    scores[:, 1::3, 1] = -np.inf
    logs, found = dags.by_graph(scores, graphs), dags.DagSum(scores, sets)
    assert found.log_total == pytest.approx(logsumexp(logs, 0), rel=1e-13)
    posterior = np.exp(logs - logsumexp(logs, 0))
    expected = [[posterior[own == family].sum(0) for family in range(sets.shape[1])] for own in graphs]
    assert found.probabilities()[0] == pytest.approx(np.array(expected), abs=1e-11)
    assert dags.by_graph(scores, dags.best_dag(scores, sets)).diagonal() == pytest.approx(logs.max(0))


def test_the_alternating_sum_keeps_its_digits():
    """With equal scores it counts labelled DAGs (OEIS A003024); with edges all but ruled out, most terms cancel."""
    sets = dags.parent_sets(10, 9)
    found = dags.DagSum(np.stack([0.0 * sets, -60.0 * np.bitwise_count(sets) - 1e5], axis=2), sets)
    assert found.log_total == pytest.approx([np.log(4175098976430598143), -1e6], abs=1e-10)
    assert found.probabilities()[1].max() < 1e-10


@pytest.mark.parametrize(("background", "link", "preventive"), KINDS)
def test_every_kind_of_weight_agrees_with_brute_force(background, link, preventive):
    data = with_weights(simulated(np.random.default_rng(1), ABC, 6))
    options = {"background": background, "link": link, "preventive": preventive}
    models = [Graph(ABC, edges, **options).see(data) for edges in acyclic_graphs(ABC)]
    result, logs = nlj.graphs(data, ABC, **options), np.array([model.log_evidence for model in models])
    found = result.graphs.set_index("graph").loc[[name(model.edges) for model in models]]
    assert found.log_evidence.to_numpy() == pytest.approx(logs, abs=1e-10)
    assert set(found.method) == {"exact"}
    assert result.graphs.probability.is_monotonic_decreasing
    posterior = np.exp(logs - logsumexp(logs))
    for cause, effect, probability, _ in result.edges.itertuples(index=False):
        assert probability == pytest.approx(posterior @ [(cause, effect) in model.edges for model in models])
    ranked = result.next()
    assert len(ranked) == 19
    assert ranked.information.round(11).is_monotonic_decreasing
    for record in ranked.to_dict("records")[::6]:
        expected = information(models, setting_of(record), data.iloc[-1].to_dict())
        assert record["information"] == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize(("background", "link"), [("b", "w"), (None, None), ("shared", "shared"), (None, "shared")])
def test_each_trial_of_each_group_is_a_data_set(background, link):
    data = with_weights(simulated(np.random.default_rng(2), ABC, 9)).assign(who=list("xyxxyxxyx"), n=[1, 2, 0] * 3)
    options = {"background": background, "link": link, "count": "n"}
    running = nlj.graphs(data, ABC, by="who", by_trial=True, **options)
    assert running.graphs.trials[::25].tolist() == [1, 1, 2, 2, 3, 3, 2, 4, 6]
    whole, following = nlj.graphs(data, ABC, by="who", **options), running.next(1)
    for row, records in running.graphs.groupby("row"):
        last = data.index.get_loc(row) if row in data.index and running.graphs.row.min() == 0 else row - 1
        so_far = data[: last + 1][lambda frame: frame.who == frame.who.iloc[-1]]
        alone = nlj.graphs(so_far, ABC, **options)
        expected = alone.graphs.set_index("graph").log_evidence[records.graph]
        assert records.log_evidence.to_numpy() == pytest.approx(expected.to_numpy())
        assert following.information[following.row == row].tolist() == pytest.approx(alone.next(1).information.tolist())
    ends = running.edges[running.edges.row == running.edges.groupby("who").row.transform("max")]
    assert ends.probability.tolist() == pytest.approx(whole.edges.probability.tolist())


@pytest.mark.parametrize(
    ("background", "link", "preventive"),
    [("shared", "shared", False), ("shared", "shared", True), (None, "shared", False), ("shared", None, False)],
)
def test_stated_errors_cover_the_true_ones_on_many_trials_that_fit_badly(background, link, preventive):
    data = pd.DataFrame({"A": [0, 0, 1, 1, 1, 0], "B": [0, 1, 0, 1, 1, 1], "n": [300, 2, 150, 20, 90, 0]})
    data["do_A"] = [None, None, None, None, 1, 0]
    options = {"background": background, "link": link, "preventive": preventive}
    found = nlj.graphs(data, ["A", "B"], count="n", **options).graphs.set_index("graph")
    for edges in acyclic_graphs(["A", "B"]):
        truth, record = Graph(["A", "B"], edges, **options, sizes=(110, 160)).see(data), found.loc[name(edges)]
        assert abs(record.log_evidence - truth.log_evidence) <= 3 * record.error + 1e-9 < 1e-5


@pytest.mark.parametrize(
    ("rows", "background", "link", "preventive"),
    [(12, 0.2, 0.7, True), (12, None, None, False), (10, None, "shared", False), (3000, "shared", "shared", False)],
)
def test_summing_without_listing_gives_the_same_answers(rows, background, link, preventive, monkeypatch):
    nodes = list("ABCD")
    data = simulated(np.random.default_rng(3), nodes, rows, link=0.7 if rows < 100 else 0.07).assign(
        g=[0, 1] * (rows // 2)
    )
    options = {"background": background, "link": link, "preventive": preventive, "max_parents": 2, "by": "g"}
    listed = nlj.graphs(data, nodes, **options)
    monkeypatch.setattr("nlj.comparison.graphs.assumptions.MAX_LISTED_NODES", 3)
    monkeypatch.setattr("nlj.comparison.graphs.shared._QUICK_WORK", 2**16)
    summed = nlj.graphs(data, nodes, **options)
    assert not summed.is_listed
    gaps = abs(summed.edges.probability - listed.edges.probability)
    assert (gaps <= 3 * (summed.edges.error + listed.edges.error) + 1e-12).all()
    assert summed.edges.error.max() < 1e-3
    best = listed.graphs.groupby("g").head(1)
    assert summed.graphs.log_evidence.tolist() == pytest.approx(best.log_evidence.tolist(), abs=1e-4)
    assert summed.graphs.probability.tolist() == pytest.approx(best.probability.tolist(), rel=1e-4)
