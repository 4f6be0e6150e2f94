"""The files that a command writes beside its records: models and figures. With no path, each does nothing."""

import logging
from pathlib import Path
from typing import Any

import nlj

logger = logging.getLogger(__name__)


def save_model(model: Any, path: Path | None) -> None:
    if path:
        nlj.save(model, path)
        logger.info("Wrote %s", path)


def save_drawing(model: Any, path: Path | None, **case: Any) -> None:
    """The figure of `nlj.draw`."""
    if path:
        from nlj.plots import save

        save(nlj.draw(model, **case), path)


def save_plot(result: Any, path: Path | None, kind: str | None = None) -> None:
    """The figure of `nlj.plot`."""
    if path:
        from nlj.plots import save

        save(nlj.plot(result, kind), path)
