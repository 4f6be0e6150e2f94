"""`nlj factorial`: the design and the analysis of Mayrhofer et al. (2008)."""

from dataclasses import asdict
from typing import Annotated

import typer

import nlj
from nlj.cli.background import Settings, background_of
from nlj.cli.files import save_plot
from nlj.cli.options import AsJson, DataFile, Na, Plot, Seed, Sheet, marks
from nlj.cli.output import show, showing
from nlj.util.errors import InputError

HELP = "Simulate and analyse ratings in the design of Mayrhofer et al. (2008)."


def simulate_ratings(
    probabilities: Annotated[
        str | None,
        typer.Argument(
            metavar="[CELLS]", help="A table of cause, same, other and probability. By default the background predicts."
        ),
    ] = None,
    settings: Settings = None,
    participants: Annotated[int, typer.Option(help="A multiple of 3.")] = 60,
    noise: Annotated[float, typer.Option(help="The standard deviation of a rating.")] = 1.5,
    bias: Annotated[float, typer.Option(help="That of a participant's own offset.")] = 1.0,
    seed: Seed = 0,
    sheet: Sheet = None,
    as_json: AsJson = False,
) -> None:
    """Draw ratings from 0 to 10, six for each participant."""
    from nlj.papers.mayrhofer import predictions

    if probabilities and settings:
        raise InputError("--set is for the background's own predictions: leave it out, or the table")
    cells = nlj.File(probabilities, sheet) if probabilities else predictions(background_of(settings))[0]
    show(nlj.simulate_ratings(cells, participants, noise=noise, bias=bias, seed=seed), as_json)


def main_effects(
    ratings: DataFile, na: Na = None, sheet: Sheet = None, as_json: AsJson = False, plot: Plot = None
) -> None:
    """Give the mean rating at each level of same and of other.

    DATA has the columns cause, same, other and rating.
    """
    effects = nlj.main_effects(nlj.File(ratings, sheet), na=marks(na))
    with showing(effects, as_json):
        save_plot(effects, plot)


def variance_ratio_test(
    ratings: DataFile,
    cause: Annotated[int, typer.Option(min=0, max=1, help="Test the ratings with the cause in this state.")] = 1,
    samples: Annotated[int, typer.Option(help="Of the bootstrap.")] = 10_000,
    seed: Seed = 0,
    na: Na = None,
    sheet: Sheet = None,
    as_json: AsJson = False,
) -> None:
    """Test whether same explains more variance than other.

    DATA has the columns participant, cause, same, other and rating.
    """
    import pandas as pd

    result = nlj.variance_ratio_test(nlj.File(ratings, sheet), cause=cause, samples=samples, seed=seed, na=marks(na))
    show(pd.DataFrame([asdict(result)]), as_json)
