"""Adapt a finished figure to a phone's screen, and a figure of photographs to any background."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text

PHONE_WIDTH = 4.0  # Inches. Scaled to a phone's 350 pixels, a label of 9 points is 11 pixels high.
WIDEST_UNCHANGED = 4.8
LEGEND_LETTERS = 40  # That fit in one row of a legend on a phone.
LEGEND_ROW = 0.22  # Inches.
GREY = "0.48"  # Legible on white and on black.


def is_photographic(figure: Figure) -> bool:
    """Whether every panel is an image, whose colours dark mode must leave alone."""
    return bool(figure.axes) and all(ax.images and not ax.get_frame_on() for ax in figure.axes)


def clear_background(figure: Figure) -> None:
    figure.set_facecolor("none")
    for text in figure.findobj(Text):
        text.set_color(GREY)


def can_stack(figure: Figure) -> bool:
    """Whether a figure is too wide for a phone, and is one grid of panels, each of which may have a colour bar."""
    places = [ax.get_subplotspec() for ax in _panels(figure)]
    grids = {place.get_gridspec() if place else None for place in places}
    return figure.get_figwidth() > WIDEST_UNCHANGED and len(grids) == 1 and None not in grids


def stack(figure: Figure) -> None:
    """Put the panels one below the other, at a phone's width. Each gets the labels that it shared with the others."""
    panels = _panels(figure)
    places = [place for ax in panels if (place := ax.get_subplotspec())]
    row_height = figure.get_figheight() / places[0].get_gridspec().nrows
    grid = figure.add_gridspec(len(panels), 1)
    for number, (ax, place) in enumerate(zip(panels, places, strict=True)):
        row = [other for other, its in zip(panels, places, strict=True) if its.rowspan == place.rowspan]
        column = [other for other, its in zip(panels, places, strict=True) if its.colspan == place.colspan]
        if len(column) < len(panels):
            ax.set_xlabel(ax.get_xlabel() or column[-1].get_xlabel(), visible=True)
            ax.set_ylabel(ax.get_ylabel() or row[0].get_ylabel(), visible=True)
            ax.tick_params(labelleft=True, labelbottom=True)
        ax.set_subplotspec(grid[number])
    height = row_height * len(panels) + LEGEND_ROW * _narrow_legends(figure)
    figure.set_size_inches(PHONE_WIDTH, height)
    figure.set_layout_engine("constrained", h_pad=0.08)


def _panels(figure: Figure) -> list[Axes]:
    return [ax for ax in figure.axes if ax.get_label() != "<colorbar>"]


def _narrow_legends(figure: Figure) -> int:
    """Redraw the figure's own legends with as many columns as fit. Return the number of rows that they take."""
    artists = {
        label: handle for ax in figure.axes for handle, label in zip(*ax.get_legend_handles_labels(), strict=True)
    }
    n_rows = 0
    for legend in list(figure.legends):
        labels = [text.get_text() for text in legend.get_texts()]
        drawn = dict(zip(labels, legend.legend_handles, strict=True))
        handles: list[Any] = [artists.get(label, drawn[label]) for label in labels]
        n_columns = max(1, LEGEND_LETTERS // (max(map(len, labels), default=0) + 4))
        title = legend.get_title().get_text()
        legend.remove()
        figure.legend(handles, labels, title=title, loc="outside upper center", ncols=n_columns, frameon=False)
        n_rows += -(-len(labels) // n_columns)
    return n_rows
