"""Layers of hidden causes with a cause added, removed, split or merged: the steps of their search."""

from collections.abc import Iterator

import numpy as np

from nlj.learning.hidden_kernel import Layer

_FAINT_LINK = 0.003
"""Stands for a missing link where EM, which multiplies weights, should be free to bring it back."""
_STRONGEST_START = 0.999


def without_causes(backgrounds: np.ndarray) -> Layer:
    return Layer(np.zeros(0), backgrounds[None])


def revived(layer: Layer) -> Layer:
    """The layer with every link restored."""
    return layer._replace(weights=np.vstack([layer.weights[0], np.maximum(layer.links, _FAINT_LINK)]))


def extended(layer: Layer, rate: float, links: np.ndarray) -> Layer:
    return Layer(np.r_[layer.rates, rate], np.vstack([layer.weights, links.clip(max=_STRONGEST_START)]))


def only(layer: Layer, causes: np.ndarray) -> Layer:
    return Layer(layer.rates[causes], np.vstack([layer.weights[0], layer.links[causes]]))


def _joint_chances(layer: Layer, causes: np.ndarray) -> np.ndarray:
    """`[effect]`: the chance that one of these causes produces it."""
    return 1 - np.prod(1 - layer.rates[causes, None] * layer.links[causes], axis=0)


def absorbed(layer: Layer, gone: np.ndarray) -> Layer:
    """Without the causes of this mask, whose work the backgrounds take over."""
    rates, weights = only(layer, ~gone)
    weights[0] += (1 - weights[0]) * _joint_chances(layer, gone) * _STRONGEST_START
    return Layer(rates, weights)


def _merged(layer: Layer, pair: np.ndarray) -> Layer:
    """The layer with one cause for the pair in this mask, which is present when either of them is."""
    rate = 1 - np.prod(1 - layer.rates[pair])
    return extended(only(layer, ~pair), min(rate, _STRONGEST_START), _joint_chances(layer, pair) / rate)


def with_twins_merged(layer: Layer, least_cosine: float) -> Layer:
    """The layer with one cause for each pair whose links are so much alike."""
    while layer.causes > 1 and (cosines := _cosines(layer)).max() > least_cosine:
        layer = _merged(layer, np.isin(np.arange(layer.causes), np.unravel_index(cosines.argmax(), cosines.shape)))
    return layer


def _cosines(layer: Layer) -> np.ndarray:
    directions = layer.links / np.linalg.norm(layer.links, axis=1, keepdims=True)
    cosines = directions @ directions.T
    np.fill_diagonal(cosines, -1)
    return cosines


def split(layer: Layer, cause: int, direction: np.ndarray) -> Layer:
    """With two causes in place of one, whose links differ along `direction[effect]`, from −1 to 1."""
    rate = layer.rates[cause] / 2
    links = layer.links[cause]
    change = direction * np.minimum(links, 1 - links)
    others = only(layer, np.arange(layer.causes) != cause)
    return revived(extended(extended(others, rate, links + change), rate, links - change))


def with_one_fewer(layer: Layer) -> Iterator[Layer]:
    """Each cause removed, and each merged with the one most like it."""
    causes = np.arange(layer.causes)
    yield from (absorbed(layer, causes == cause) for cause in causes)
    pairs = {(min(pair), max(pair)) for pair in enumerate(_cosines(layer).argmax(1)) if pair[0] != pair[1]}
    yield from (_merged(layer, np.isin(causes, pair)) for pair in sorted(pairs))
