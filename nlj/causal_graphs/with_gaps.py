"""The posterior over graphs whose trials have gaps. Those tie the families together, so each graph is a network."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from nlj.analysis.comparisons import support_and_probability
from nlj.analysis.integrals import Integrator
from nlj.analysis.posteriors import posterior_of
from nlj.causal_graphs import dags
from nlj.causal_graphs.assumptions import OWN, SHARED, Assumptions
from nlj.causal_graphs.posterior import Listing
from nlj.dataset.datasets import Dataset
from nlj.dataset.descriptions import Description
from nlj.formats.sources import network
from nlj.inference.results import Accuracy, Integrals
from nlj.inference.sampling.mcmc import Draws
from nlj.model.graph import Graph
from nlj.model.named_priors import PriorText, parse_prior, priors_over
from nlj.model.syntax import quote
from nlj.queries.network import Network
from nlj.util.errors import InputError, TooLargeError
from nlj.util.limits import MAX_NODES_WITH_GAPS
from nlj.util.progress import tracked
from nlj.util.values import fold


class ListingWithGaps(Listing):
    def __init__(
        self,
        seen: Dataset,
        assumed: Assumptions,
        weights: Mapping[str, float | str],
        prior: PriorText,
        accuracy: Accuracy,
        by_trial: bool,
    ) -> None:
        if assumed.nodes > MAX_NODES_WITH_GAPS:
            raise TooLargeError(
                f"with gaps the limit is {MAX_NODES_WITH_GAPS} nodes: drop their rows, or name the rivals in compare"
            )
        if assumed.preventive or any(isinstance(own, str) and own not in (OWN, SHARED) for own in weights.values()):
            raise InputError("gaps cannot be kept beside preventive edges, or weights from a column: drop their rows")
        self._seen, self._weights, self._by_trial = seen, weights, by_trial
        self._priors = {
            fold(key.strip("`")): own for key, own in (prior.items() if isinstance(prior, Mapping) else [(".", prior)])
        }
        self.sets = dags.parent_sets(assumed.nodes, assumed.most_parents)
        self.graphs = dags.every_dag(assumed.nodes, assumed.most_parents)
        self.count, self.size = self.graphs.shape[1], len(seen.table) if by_trial else seen.groups.size

        def of_graph(families: np.ndarray) -> Integrals:
            dataset, own = self._on_data(families)
            (graph_prior,) = priors_over(parse_prior(own), [dataset.graph])
            blocks = dataset.blocks(graph_prior.kinds, by_trial)
            return Integrator(dataset.graph, graph_prior, accuracy).of_blocks(blocks, self.size)

        found = map(of_graph, tracked(list(self.graphs.T), "Weighing graphs"))
        self.evidence = Integrals(*map(np.column_stack, zip(*found, strict=True)))
        self.probability = support_and_probability(self.evidence.log_evidence)[1]

    def _on_data(self, families: np.ndarray) -> tuple[Dataset, PriorText]:
        """A graph on the trials, and its weights' priors by name."""
        names, priors = [each.column for each in self._seen.graph.indicators], {}

        def term(role: str, cause: str, own_name: str) -> str:
            weight = self._weights[role]
            name = own_name if weight == OWN else role if weight == SHARED else repr(weight)
            keys = (role, "1", ".") if role == "background" else (*[fold(cause)] * (weight == OWN), role, ".")
            if isinstance(weight, str):
                priors[name] = next((self._priors[key] for key in keys if key in self._priors), "uniform")
            return f"{cause if role == 'background' else quote(cause)}{{{name}}}"

        formulas = []
        for node, family in enumerate(families):
            parents = np.flatnonzero(dags.members(self.sets[node, family], len(names)))
            terms = [term("background", "1", f"b{node}"), *(term("link", names[i], f"w{i}_{node}") for i in parents)]
            formulas.append(f"{quote(names[node])} ~ {' + '.join(terms)}")
        graph: Graph = network(formulas).graph
        model = Description("; ".join(formulas), graph=graph)
        return replace(self._seen, model=model, trials=replace(self._seen.trials, graph=graph)), priors or "uniform"

    def network(self, nodes: list[str], graph: np.ndarray, data_set: int) -> Network:
        if self._by_trial and (data_set < self.size - 1 or self._seen.groups.size > 1):
            raise InputError("with gaps, the best network is of whole groups: leave out by_trial")
        dataset, priors = self._on_data(graph)
        net = Network(dataset.graph, dataset.graph.fixed)
        if not dataset.graph.weight_names:
            return net
        means = np.atleast_2d(posterior_of(dataset, priors, "auto", Draws(0)).mean)
        return network(net.with_weights(means[0 if self._by_trial else data_set]).written(exact=True))
