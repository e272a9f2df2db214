"""One look for all plots, in Okabe and Ito's colour-blind-safe palette."""

import io
from typing import Any

import matplotlib.figure

CLOSED, REFERENCE, GUIDE, BAND = "#D55E00", "#0072B2", "#555555", "#E8E8E8"
COLOURS = [REFERENCE, CLOSED, "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]


class Figure(matplotlib.figure.Figure):
    """A figure that a notebook shows by itself, with no pyplot state to close afterwards."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png", dpi=130)
        return image.getvalue()


def panels(columns: int = 1, height: float = 3.6, width: float = 7.2) -> tuple[Figure, list[Any]]:
    """A figure with a row of axes."""
    figure = Figure(figsize=(width, height), layout="constrained")
    axes = list(figure.subplots(1, columns, squeeze=False)[0])
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes


def text(label: Any, most: int = 28) -> str:
    """A user's label, shortened, and safe from being read as mathematics or as hidden."""
    label = " ".join(str(label).split())
    label = label if len(label) <= most else f"{label[: most - 9]}…{label[-8:]}"
    # A legend skips labels that start with an underscore.
    return " " * label.startswith("_") + label.replace("$", r"\$")


def legend(figure: Figure, ax: Any) -> None:
    """The legend of `ax`, above the panels."""
    figure.legend(
        *ax.get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False
    )


def log_rounds(ax: Any) -> None:
    """A logarithmic x axis of round counts."""
    ax.set(xscale="log", xlabel="Rounds")
    ax.xaxis.set_major_formatter("{x:,.0f}")
    ax.xaxis.set_minor_formatter("")
