"""The figure of hidden causes."""

from matplotlib.figure import Figure

from nlj.learning.hidden import HiddenFit
from nlj.plots import Where, panels, plain

_MOST_LABELS = 80


def links(fit: HiddenFit, ax: Where = None) -> Figure:
    """Each cause's links as a row of shades, under the backgrounds. As a graph, hundreds of links would be a tangle."""
    weights = fit.network.links().pivot(index="cause", columns="effect", values="weight")
    effects = fit.network.variables[len(fit.causes) :]
    shades = weights.loc[["1", *fit.causes], effects].fillna(0).to_numpy()
    size = 3 + 0.12 * min(len(effects), _MOST_LABELS), 1.2 + 0.25 * len(shades)
    figure, (axes,) = panels(1, 1, size, ax)
    axes.spines[:].set_visible(True)
    image = axes.imshow(shades, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="nearest")
    rows = ["background", *(f"{cause} ({weights.at['1', cause]:.2g})" for cause in fit.causes)]
    axes.set_yticks(range(len(rows)), rows)
    if len(effects) <= _MOST_LABELS:
        axes.set_xticks(range(len(effects)), [plain(name, 20) for name in effects], rotation=90, fontsize=7)
    axes.set(xlabel="effect", ylabel="cause (base rate)")
    axes.figure.colorbar(image, ax=axes, label="weight")
    return figure
