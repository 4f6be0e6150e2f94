import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.image import imread
from matplotlib.patches import Rectangle
from scipy import stats
from test_ratings import people

import nlj

EXAMPLES = Path(__file__).parents[1] / "examples"
TRIALS, MODELS = EXAMPLES / "trials.csv", ["y ~ 1", "y ~ 1 + A"]


def heights(axes):
    return [bar.get_height() for bar in axes.patches]


def texts(figure):
    return " | ".join(text.get_text() for text in figure.findobj(lambda x: hasattr(x, "get_text")))


def test_people_have_error_bars_and_theories_lie_beneath():
    data = people(8)
    result = nlj.ratings(data, priors=[])
    top, delta_p, _ = nlj.plot(result).axes
    ratings = data.groupby(list("abcd")).rating
    assert heights(top) == pytest.approx(ratings.mean().tolist())
    ends = np.array(top.collections[0].get_segments())[:, :, 1].T
    assert ends == pytest.approx(np.array(stats.t.interval(0.95, 7, ratings.mean(), ratings.sem())))
    assert heights(delta_p) == pytest.approx(result.predictions.query("theory == 'delta_p'").predicted.tolist())


def test_conditions_that_cannot_be_held_out_or_scored_are_still_shown():
    data = pd.read_csv(EXAMPLES / "conditions.csv")
    data.loc[data.framing == "preventive", "study"] = "study 4"
    data.loc[:1, "framing"] = "either"
    result = nlj.ratings(data, direction="framing", prevention="positive", priors=[])
    assert sum(len(heights(axes)) for axes in nlj.plot(result).axes[:3]) == 30
    scatter = nlj.plot(result, "scatter")
    points = [np.isfinite(line.get_xydata()).all(1).sum() for line in scatter.axes[0].lines[:-1]]
    assert sum(points) == 30
    assert "over 28 conditions\nheld-out r" in texts(scatter)
    assert "over 13 conditions" in texts(scatter)
    assert "delta_p" not in texts(scatter)


def test_many_people_are_summed_up():
    result = nlj.ratings(people(70, noise=2), theories="rate", priors=[], by="participant")
    dots, wins = nlj.plot(result).axes
    assert np.isfinite(dots.lines[0].get_xdata()).sum() == 3 * 70
    assert [bar.get_width() for bar in wins.patches] == [35, 0, 35]


def test_names_stay_text():
    data = {r"$\oops$": [1, 2, 3, 5], "condition": [r"$\a$", "b", "c", "d"], "rating": [1, 3, 4, 9]}
    for kind in ("conditions", "scatter", "best"):
        figure = nlj.plot(nlj.ratings(data, theories=r"$\oops$"), kind)
        figure.savefig(io.BytesIO(), dpi=20)
        assert r"\$\oops\$" in texts(figure)


@pytest.mark.parametrize(
    ("result", "label"),
    [
        (lambda: nlj.compare(MODELS, TRIALS, by="participant"), "probability of the model"),
        (lambda: nlj.compare(MODELS, TRIALS, by_trial=True), "trials"),
        (lambda: nlj.compare_subsets(MODELS[1], TRIALS), "probability that the model has the term"),
        (lambda: nlj.support(EXAMPLES / "conditions.csv", direction="framing"), "ΔP"),
        (lambda: nlj.fit(MODELS[1], TRIALS), "weight, with its interval"),
        (lambda: nlj.posterior(MODELS[1], TRIALS), "weight"),
        (lambda: nlj.Background().learn(EXAMPLES / "aliens.csv", cause=1), "effect"),
    ],
)
def test_a_result_is_drawn_in_the_axes_given_and_nowhere_else(result, label):
    figure = Figure()
    mine, other = figure.subplots(1, 2)
    assert nlj.plot(result(), ax=mine) is figure
    assert mine.has_data()
    assert mine.get_xlabel() == label
    assert all(axes.get_position().x1 < other.get_position().x0 for axes in figure.axes if axes is not other)
    assert not other.has_data()
    assert figure.legends == figure.texts == []


def test_a_notebook_gets_an_image_without_pyplot():
    figures = nlj.plot(nlj.fit(MODELS[1], TRIALS)), nlj.draw(nlj.circuit("1{0.1}")), nlj.draw(nlj.network("a ~ 1"))
    for figure in figures:
        assert imread(io.BytesIO(figure._repr_png_())).shape[1] == pytest.approx(figure.bbox.width, abs=1)


def test_what_cannot_be_drawn_is_named():
    result = nlj.ratings(people(2), priors=[])
    with pytest.raises(nlj.InputError, match="3 panels"):
        nlj.plot(result, ax=Figure().subplots(2))
    with pytest.raises(nlj.InputError, match="conditions, scatter or best"):
        nlj.plot(result, "bars")
    with pytest.raises(nlj.InputError, match="no result"):
        nlj.plot(result.scores)


def test_a_sorted_comparison_keeps_each_models_own_probability():
    data = {"g": list("uuvv"), "A": [0, 1, 0, 1], "k": [1, 9, 5, 5], "n": 10}
    result = nlj.compare(["k/n ~ 1", "k/n ~ 1 + A"], data, by="g").sort_values("probability")
    (axes,) = nlj.plot(result).axes
    groups = [label.get_text() for label in axes.get_yticklabels()]
    for bars, name in zip(axes.containers, axes.get_legend().get_texts(), strict=True):
        own = result[result.model == name.get_text()].set_index("g").probability
        assert [bar.get_width() for bar in bars] == pytest.approx(own[groups].tolist())


def drawn_numbers(figure):
    """The sizes of the bars, the coordinates of the lines and markers, and the images' values."""
    parts = []
    for axes in figure.axes:
        parts += [[bar.get_width(), bar.get_height()] for bar in axes.patches if isinstance(bar, Rectangle)]
        parts += [line.get_xydata() for line in axes.lines] + [image.get_array() for image in axes.images]
        for collection in axes.collections:
            parts += [collection.get_offsets(), *(path.vertices for path in collection.get_paths())]
    return np.concatenate([np.ravel(part) for part in parts]).astype(float)


def small_sweep():
    truth = {"formula": MODELS[1], "weights": {"1": 0.2, "A": 0.5}}
    spec = {"replicates": 37, "trials": [5, 20], "design": {"A": [0, 1]}, "truth": truth}
    return nlj.sweep(spec | {"analysis": {"compare": MODELS}}, "sweep").power()


FIGURES = {
    "models": (lambda: nlj.compare(MODELS, TRIALS, by="participant"), lambda found: found.probability),
    "curves": (lambda: nlj.compare(MODELS, TRIALS, by_trial=True), lambda found: found.probability),
    "terms": (lambda: nlj.compare_subsets("y ~ 1 + A + B", TRIALS), lambda found: found.terms.probability),
    "support": (lambda: nlj.support(EXAMPLES / "conditions.csv", direction="framing"), lambda found: found.support),
    "weights": (lambda: nlj.fit(MODELS[1], TRIALS), lambda found: found.summary()[["weight", "lower", "upper"]]),
    "densities": (lambda: nlj.posterior(MODELS[1], TRIALS), lambda found: found.density().max()),
    "together": (lambda: nlj.Background().learn(EXAMPLES / "aliens.csv", cause=1), lambda found: found.together),
    "design": (lambda: nlj.design(["A>B", "B>A"]), lambda found: found.information),
    "power": (small_sweep, lambda found: found.power),
}


@pytest.mark.parametrize("kind", FIGURES)
def test_a_figure_draws_its_results_numbers(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make, numbers_of = FIGURES[kind]
    result = make()
    drawn = drawn_numbers(nlj.plot(result))
    assert all(np.isclose(drawn, number, rtol=1e-9, atol=0).any() for number in np.ravel(numbers_of(result)))


def test_a_graphs_figure_labels_each_likely_edge():
    result = nlj.graphs(EXAMPLES / "device.csv", list("ABC"), background=0.1, link=0.8)
    labels = [text.get_text() for text in nlj.plot(result).axes[0].texts]
    assert sorted(label for label in labels if "." in label) == ["0.35", "1.00", "1.00"]
