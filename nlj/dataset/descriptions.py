"""A model as a job receives it, before it meets a table."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from nlj.model.graph import Graph, formulas_of
from nlj.model.structure import noisy_or
from nlj.model.syntax import DOT, Formula, parse
from nlj.model.variables import Indicator
from nlj.model.wiring import effect_of


@dataclass(frozen=True)
class Description:
    """Formulas, which wait for the data to give their levels and their dots; or a graph that is already wired."""

    text: str
    """The model's name in results."""
    formulas: Sequence[Formula] = ()
    graph: Graph | None = None
    is_written_out: bool = False
    """Whether `text` was written from a circuit or a network, which had no name of its own."""

    @classmethod
    def of_text(cls, text: str, name: str | None = None) -> "Description":
        formulas = formulas_of(text) if isinstance(text, str) else []
        if not formulas or (len(formulas) == 1 and set(text).isdisjoint("#;")):
            formulas = [text]  # a syntax error then points into the text as it was typed
        return cls(name or text, list(map(parse, formulas)))

    @property
    def label(self) -> str:
        """The model as a message names it."""
        return f"{self.text!r:.200}"

    @cached_property
    def effects(self) -> list[Indicator]:
        return list(map(effect_of, self.formulas)) if self.graph is None else [node.effect for node in self.graph.nodes]

    @cached_property
    def causes(self) -> list[Indicator]:
        """The causes that are written out. Some may be effects too."""
        if self.graph is not None:
            return list(dict.fromkeys(cause for node in self.graph.nodes for cause in node.inputs))
        factors = dict.fromkeys(factor[:2] for formula in self.formulas for factor in formula.factors)
        return [Indicator(column, level) for column, level in factors if column is not None]

    @property
    def formulas_with_dot(self) -> list[Formula]:
        return [formula for formula in self.formulas if DOT in formula.factors]


def independent(names: Sequence[str]) -> Description:
    """Binary variables with no links, for a job that looks for the links itself."""
    return Description(", ".join(names), graph=Graph.of([noisy_or(Indicator(name), [], [()]) for name in names]))
