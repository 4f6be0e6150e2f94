"""Matplotlib's figure, as every figure here is made."""

from io import BytesIO

from matplotlib.figure import Figure


class NotebookFigure(Figure):
    """A notebook shows it unaided. A plain one would be a line of text there, until pyplot had drawn something."""

    def __init__(self, size: tuple[float, float]) -> None:
        super().__init__(size, layout="constrained")

    def _repr_png_(self) -> bytes:
        image = BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()
