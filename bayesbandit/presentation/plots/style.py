"""One look for all plots, in Okabe and Ito's colour-blind-safe palette."""

import io
from collections.abc import Iterator, Sequence
from itertools import cycle
from typing import Any

import matplotlib.figure
from matplotlib.ticker import EngFormatter, LogLocator

CLOSED, REFERENCE, GUIDE, BAND = "#D55E00", "#0072B2", "#555555", "#E8E8E8"
COLOURS = [REFERENCE, CLOSED, "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]


class Figure(matplotlib.figure.Figure):
    """A figure that a notebook shows by itself, with no pyplot state to close afterwards."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png", dpi=130)
        return image.getvalue()


def panels(
    count: int = 1, height: float = 3.6, width: float = 7.2, columns: int = 3, share: bool = False
) -> tuple[Figure, list[Any]]:
    """A figure with `count` axes, in rows of at most `columns`, each `height` inches high."""
    rows = -(-count // columns)
    figure = Figure(figsize=(width, height * rows), layout="constrained")
    axes = list(figure.subplots(rows, min(count, columns), squeeze=False, sharey=share).ravel())
    for ax in axes[count:]:
        ax.remove()
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes[:count]


def text(label: Any, most: int = 28) -> str:
    """A user's label, shortened, and safe from being read as mathematics or as hidden."""
    label = " ".join(str(label).split())
    label = label if len(label) <= most else f"{label[: most - 9]}…{label[-8:]}"
    # A legend skips labels that start with an underscore.
    return " " * label.startswith("_") + label.replace("$", r"\$")


def legend(figure: Figure, ax: Any) -> None:
    """The legend of `ax`, above the panels."""
    handles, labels = ax.get_legend_handles_labels()
    for columns in range(min(len(labels), 8), 0, -1):
        drawn = figure.legend(
            handles, labels, loc="outside upper center", ncols=columns, frameon=False
        )
        if columns == 1 or drawn.get_window_extent().width < figure.bbox.width:
            return
        drawn.remove()


def rounds(ax: Any) -> None:
    """A linear x axis of round counts."""
    ax.set_xlabel("Rounds")
    ax.xaxis.set_major_formatter(EngFormatter(sep=""))


def log_rounds(ax: Any) -> None:
    """A logarithmic x axis of round counts."""
    ax.set(xscale="log", xlabel="Rounds")
    ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    ax.xaxis.set_minor_formatter("")
    low, high = ax.get_xlim()
    if high < 20 * low:  # There might be only one power of ten to label.
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high > 5 * low else range(1, 10)))


def some[T](items: Sequence[T], most: int) -> list[T]:
    """At most `most` of the items, evenly spaced, with the first and the last."""
    count = min(len(items), most)
    return [items[i * (len(items) - 1) // max(count - 1, 1)] for i in range(count)]


def looks() -> Iterator[dict[str, Any]]:
    """A colour and a marker for each line. Once the colours run out, markers tell lines apart."""
    for marker in cycle(["", "o", "s", "^", "x"]):
        for colour in COLOURS:
            yield {"color": colour, "marker": marker, "ms": 4, "markevery": 0.15}
