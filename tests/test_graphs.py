import json
from html import unescape
from itertools import pairwise, product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from every_graph import Graph, acyclic_graphs, information, name, setting_of, simulated
from scipy.special import logsumexp

import nlj
from nlj.causal_graphs import dags

ABC = ["A", "B", "C"]
KINDS = [
    *product([0.15, "b", "shared", None], [0.8, "w", "shared", None], [False]),
    *[(0.15, "w", True), (None, "w", True), ("shared", "shared", True), ("b", None, True), (None, None, True)],
]


def with_weights(frame):
    return frame.assign(b=np.resize([0.1, 0.3, 0.1], len(frame)), w=np.resize([0.9, 0.9, 0.5, 0.5], len(frame)))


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
        so_far = data.loc[:row][lambda frame: frame.who == frame.who.iloc[-1]]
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
    monkeypatch.setattr("nlj.causal_graphs.results.MAX_LISTED_NODES", 3)
    monkeypatch.setattr("nlj.causal_graphs.shared.QUICK_WORK", 2**16)
    summed = nlj.graphs(data, nodes, **options)
    assert not summed.is_listed
    gaps = abs(summed.edges.probability - listed.edges.probability)
    assert (gaps <= 3 * (summed.edges.error + listed.edges.error) + 1e-12).all()
    assert summed.edges.error.max() < 1e-3
    best = listed.graphs.groupby("g").head(1)
    assert summed.graphs.log_evidence.tolist() == pytest.approx(best.log_evidence.tolist(), abs=1e-4)
    assert summed.graphs.probability.tolist() == pytest.approx(best.probability.tolist(), rel=1e-4)


def test_the_true_graph_gains_on_bramleys_devices_as_published(shared):
    tests = pd.read_csv(shared / "data/human/bramley_2017_exp1.csv")
    options = {"background": "w_background", "link": "w_link", "by": ["participant", "problem"], "by_trial": True}
    means = {}
    for size, own in tests.groupby("nodes"):
        records = nlj.graphs(own, list("ABCD"[:size]), **options).graphs
        assert len(records) == len(own) * {3: 25, 4: 543}[size]
        own = own.assign(graph=[" ".join(sorted(text.split())) for text in own.true_graph], trials=own.test)
        true = records.merge(own[["participant", "problem", "trials", "graph"]])
        assert len(true) == len(own)
        means[size] = true.groupby("trials").probability.mean()
    assert means[3].tolist() == pytest.approx([0.07225, 0.11623, 0.17403, 0.21414, 0.25869, 0.30182], abs=6e-6)
    assert means[4].is_monotonic_increasing


@pytest.mark.parametrize("preventive", [False, True])
def test_many_families_are_within_their_stated_errors(preventive):
    nodes = list("ABCDEFG")
    data = simulated(np.random.default_rng(4), nodes, 300, setting=0.05)
    options = {"preventive": preventive, "max_parents": 2 if preventive else 3}
    rough, fine = nlj.graphs(data, nodes, **options), nlj.graphs(data, nodes, **options, tolerance=1e-3)
    assert (abs(rough.edges.probability - fine.edges.probability) <= rough.edges.error + fine.edges.error).all()
    assert 1e-4 < rough.edges.error.max() < 0.02
    assert {f"{a}>{b}" for a, b in pairwise(nodes)} <= set(rough.graphs.graph[0].split())


@pytest.mark.parametrize("most", [1, 3])
def test_the_consensus_has_the_fewest_expected_wrong_edges(most):
    def edges_of(text):
        return frozenset(tuple(edge.split(">")) for edge in text.split() if edge != "none")

    def expected_loss(edges, posterior):
        return sum(share * len(set(map(frozenset, edges ^ truth))) for truth, share in posterior.items())

    data = simulated(np.random.default_rng(12), list("ABCD"), 48).assign(g=np.arange(48) % 3)
    result, differs = nlj.graphs(data, by="g", max_parents=most), False
    for group, graph, wrong_edges in result.consensus.itertuples(index=False):
        listed = result.graphs[result.graphs.g == group]
        posterior = dict(zip(map(edges_of, listed.graph), listed.probability, strict=True))
        assert edges_of(graph) in posterior
        assert wrong_edges == pytest.approx(expected_loss(edges_of(graph), posterior))
        assert wrong_edges == pytest.approx(min(expected_loss(edges, posterior) for edges in posterior))
        links = result.best(group, consensus=True).links().query("cause != '1'")
        assert set(zip(links.cause, links.effect, strict=True)) == edges_of(graph)
        differs |= graph != listed.graph.iloc[0]
    assert differs
    with pytest.raises(nlj.InputError, match="places 0 to 2, not 3"):
        result.best(3)


def test_a_consensus_that_cannot_produce_the_data_is_no_network():
    """One of four nodes must have caused E, and none is likely to have."""
    data = pd.DataFrame({node: [1] for node in "ABCDE"} | {f"do_{node}": [1] for node in "ABCD"})
    result = nlj.graphs(data, background=0, max_parents=1)
    assert "E" not in result.consensus.graph[0]
    with pytest.raises(nlj.InputError, match="cannot produce the data"):
        result.best(consensus=True)


def test_priors_go_by_role_and_by_cause():
    data = simulated(np.random.default_rng(5), ["A", "B"], 30, setting=0)
    prior = {"background": "beta(1,4)", "link": "beta(3,1)", "b": "logical(0.5)"}
    found = nlj.graphs(data, prior=prior).graphs.set_index("graph").log_evidence
    for cause, effect, of_link in ("A", "B", "beta(3,1)"), ("B", "A", "logical(0.5)"):
        root = nlj.evidence(f"{cause} ~ 1", data, prior="beta(1,4)")
        leaf = nlj.evidence(f"{effect} ~ 1 + {cause}", data, prior={"1": "beta(1,4)", cause: of_link})
        assert found[f"{cause}>{effect}"] == pytest.approx(root.log_evidence + leaf.log_evidence)


def test_a_column_may_list_the_nodes_that_were_set():
    data = simulated(np.random.default_rng(6), ABC, 12, setting=0.4)
    lists = [",".join(node for node in ABC if pd.notna(row[f"do_{node}"])) for _, row in data.iterrows()]
    pd.testing.assert_frame_equal(nlj.graphs(data[ABC].assign(set=lists), do="set").graphs, nlj.graphs(data).graphs)


@pytest.mark.parametrize("size", [3, 6])
def test_a_group_that_no_graph_explains_leaves_the_others_alone(size, caplog):
    data = pd.DataFrame({node: [1, 0, 0] for node in "ABCDEF"[:size]}).assign(g=["x", "y", "y"])
    result = nlj.graphs(data, by="g", background=0, link=0.8)
    assert "No graph can produce the data for g x" in caplog.text
    assert result.edges.groupby("g").probability.count().tolist() == [0, size * (size - 1)]
    assert result.consensus.graph.isna().tolist() == result.consensus.wrong_edges.isna().tolist() == [True, False]
    if size == 3:
        assert result.edges.probability.dropna().tolist() == pytest.approx([8 / 25] * 6)
        assert result.next().groupby("g").information.count().tolist() == [0, 19]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"nodes": ["A"]}, "two nodes or more"),
        ({"nodes": ["A", "a"]}, "named twice"),
        ({"nodes": ["A", "Z"]}, "no column 'Z'"),
        ({"nodes": ["A", "b"], "background": "A"}, "is a node"),
        ({"background": 1.5}, "from 0 to 1"),
        ({"background": "shard"}, "shared"),
        ({"link": "n"}, "is not a weight"),
        ({"max_parents": -1}, "whole number"),
        ({"max_parents": "2"}, "whole number"),
        ({"link": 0.8, "prior": {"link": "beta(2,2)"}}, "no unknown weight"),
        ({"prior": "sparse-strong"}, "not on one weight"),
    ],
)
def test_bad_options_name_their_cause(options, words):
    data = simulated(np.random.default_rng(7), ABC, 5).assign(n=2)
    with pytest.raises(nlj.InputError, match=words):
        nlj.graphs(data, **{"nodes": ABC} | options)


@pytest.mark.parametrize(
    ("nodes", "rows", "options", "words"),
    [
        (19, 5, {}, "19 nodes"),
        (16, 5, {"max_parents": 9}, "--max-parents"),
        (5, 1000, {"by_trial": True}, "29,281 graphs"),
        (12, 1000, {"by_trial": True}, "integrals"),
        (18, 50, {"by_trial": True, "background": 0.1, "link": 0.5}, "sum over graphs"),
    ],
)
def test_what_is_too_large_is_refused(nodes, rows, options, words):
    with pytest.raises(nlj.TooLargeError, match=words):
        nlj.graphs(simulated(np.random.default_rng(8), [f"x{i}" for i in range(nodes)], rows), **options)


@pytest.mark.parametrize(
    ("options", "fields", "count", "words"),
    [
        ([], ["graph", "log_evidence", "error", "method", "probability"], 25, "probability of the edge"),
        (["--show", "edges", "--by-trial"], ["row", "trials", "cause", "effect", "probability", "error"], 48, "A>B"),
        (["--by-trial"], ["row", "trials", "graph", "log_evidence", "error", "method", "probability"], 200, "A>B"),
        (["--show", "next", "--most", 1], ["do_A", "do_B", "do_$C$", "information"], 7, "$C$ = 1"),
    ],
)
def test_the_command_prints_records_and_draws_them(options, fields, count, words, run):
    simulated(np.random.default_rng(9), ["A", "B", "$C$"], 8).to_csv("trials.csv", index=False)
    status, out, err = run("graphs", "trials.csv", "--link", 0.7, *options, "--json", "--plot", "f.svg")
    assert status == 0, err
    assert [list(record) for record in json.loads(out)] == [fields] * count
    assert words in unescape(Path("f.svg").read_text()).replace("\\", "")


def test_the_command_saves_the_graph_that_it_shows(run):
    simulated(np.random.default_rng(12), list("ABCD"), 48)[1::3].to_csv("trials.csv", index=False)
    shown = {}
    for view in ("graphs", "consensus"):
        _, out, _ = run("graphs", "trials.csv", "--show", view, "--json", "--save", "g.nlj", "--plot", "g.svg")
        shown[view] = json.loads(out)[0]["graph"]
        links = nlj.network("g.nlj").links().query("cause != '1'")
        assert name(zip(links.cause, links.effect, strict=True)) == shown[view]
    assert shown["graphs"] != shown["consensus"]


def test_each_arrow_is_as_wide_as_its_edge_is_probable():
    from nlj.plots.graphs import edges

    result = nlj.graphs(simulated(np.random.default_rng(10), ABC, 20))
    (axes, _), widths = edges(result).axes, {}
    node_at = {text.get_position(): text.get_text() for text in axes.texts if text.get_text() in ABC}
    for arrow in (text for text in axes.texts if not text.get_text()):
        widths[node_at[arrow.xyann], node_at[arrow.xy]] = arrow.arrow_patch.get_linewidth()
    probable = result.edges.query("probability >= 0.05").sort_values("probability")
    assert sorted(widths, key=widths.get) == list(zip(probable.cause, probable.effect, strict=True))


@pytest.mark.parametrize(("background", "link"), [(None, None), ("shared", "shared"), (0.15, None), (None, "shared")])
def test_the_best_network_has_the_posterior_means(background, link):
    data = simulated(np.random.default_rng(11), ABC, 6, link=0.95, setting=0.3)
    result = nlj.graphs(data, background=background, link=link)
    links = result.network.links()
    edges = [(cause, effect) for cause, effect in zip(links.cause, links.effect, strict=True) if cause != "1"]
    assert name(edges) == result.graphs.graph[0] != "none"
    model = Graph(ABC, edges, background, link, sizes=(5, 11)).see(data)
    for cause, effect, weight in links.itertuples(index=False):
        role = ("background", effect) if cause == "1" else ("link", (cause, effect))
        assert weight == pytest.approx(model.mean(model.weight(*role, {})))


def test_the_saved_network_finds_a_preventer_and_can_be_queried(run):
    truth = nlj.network("`a b` ~ 1{0.5}; c ~ 1{0.4}; y ~ 1{0.3} + c{0.8} - `a b`{0.7}")
    settings = pd.DataFrame({"do_y": [None, None, 0, 1]})
    nlj.simulate(truth, settings, trials=1500).to_csv("trials.csv", index=False)
    assert run("graphs", "trials.csv", "--preventive", "--save", "best.nlj")[0] == 0
    best = nlj.network("best.nlj")
    assert best.terms == truth.terms
    assert best.weights == pytest.approx(truth.weights, abs=0.05)


def test_gaps_cannot_be_kept_beside_preventers_but_complete_rows_may_ask_for_it():
    data = simulated(np.random.default_rng(7), ABC, 5)
    pd.testing.assert_frame_equal(nlj.graphs(data, missing="keep").edges, nlj.graphs(data).edges)
    with pytest.raises(nlj.InputError, match="beside preventive edges"):
        nlj.graphs(data.assign(A=None, do_A=None), ABC, missing="keep", preventive=True)


@pytest.mark.parametrize("options", [{}, {"background": 0.1, "link": "shared", "prior": {"link": "beta(3,1)"}}])
def test_a_gap_is_the_sum_over_its_values(options):
    rows = nlj.network("A ~ 1{0.4}; B ~ 1{0.1} + A{0.8}; C ~ 1{0.1} + B{0.7}").sample(4, {"do_B": [None, 1]})
    is_gap = rows.index == 1
    each = [nlj.graphs(rows.assign(A=rows.A.mask(is_gap, a)), **options).graphs.set_index("graph") for a in (0, 1)]
    found = nlj.graphs(rows.assign(A=rows.A.mask(is_gap)), missing="keep", **options)
    expected = np.logaddexp(*(own.log_evidence[found.graphs.graph] for own in each)).to_numpy()
    assert (abs(found.graphs.log_evidence - expected) <= 1e-6 + 4 * found.graphs.error).all()
    assert len(found.network.terms) == 3 + found.graphs.graph[0].count(">")
