"""Tables of claims and their verdicts, as the scorecard shows them."""

from collections.abc import Mapping, Sequence

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.textpath import TextPath
from matplotlib.transforms import Affine2D

from ocdlib.book.show import minus_signs
from ocdlib.core.markup import Link
from ocdlib.evaluation.verdicts import FAILS, HOLDS, IN_PART, NOT_RERUN, UNDECIDED, Claim
from ocdlib.methods import BLUE, GREY, RED, SKY
from ocdlib.study.papers import ADDITIONS

__all__ = ["estimates", "table"]

Claims = Mapping[str, Sequence[Claim]]
# The same icons as in a table, so that no verdict rests on colour alone.
MARKS = {HOLDS: ("✓", BLUE), IN_PART: ("◐", SKY), UNDECIDED: ("?", GREY), FAILS: ("✗", RED)}


def table(claims: Claims, links: bool = True) -> pd.DataFrame:
    """Set out the claims that have a verdict, for `ocdlib.book.show.table`.

    Parameters
    ----------
    claims : dict of str to list of Claim
        The claims under each heading.
    links : bool, default=True
        Whether each claim leads to its evidence in the book.

    Returns
    -------
    DataFrame
        A row for each claim: its verdict, our figure and the paper's, as text.
    """
    rows = {
        (heading, Link(claim.text, claim.chapter) if links else claim.text): {
            "Verdict": claim.verdict,
            "Ours": minus_signs(claim.ours),
            "The paper's": minus_signs(claim.paper),
        }
        for heading, group in claims.items()
        for claim in group
        if claim.verdict != NOT_RERUN
    }
    return pd.DataFrame(list(rows.values()), pd.MultiIndex.from_tuples(rows))


def estimates(claims: Claims) -> pd.DataFrame:
    """Give the numbers behind `table`, for the ``values`` of `ocdlib.book.show.table`.

    Parameters
    ----------
    claims : dict of str to list of Claim
        The claims under each heading.

    Returns
    -------
    DataFrame
        As `table`, but ``Ours`` is the `Estimate` of each claim's weakest part.
    """
    found = [claim.estimate for group in claims.values() for claim in group if claim.verdict != NOT_RERUN]
    shown = table(claims, links=False).rename_axis(["heading", "claim"])
    return shown.assign(Ours=pd.Series(found, shown.index))


def not_rerun(studies: Mapping[str, Claims]) -> pd.DataFrame:
    """A row for each claim without a verdict, under the name of its study."""
    rows = {
        (study, Link(claim.text, claim.chapter)): minus_signs(claim.paper)
        for study, claims in studies.items()
        for group in claims.values()
        for claim in group
        if claim.verdict == NOT_RERUN
    }
    return pd.DataFrame({"The paper's": list(rows.values())}, pd.MultiIndex.from_tuples(rows))


def figure(studies: Mapping[str, Claims]) -> Figure:
    """A row for each subject of each study, with a mark for each of its own claims that has a verdict."""
    subjects = {
        study: {
            heading: [claim.verdict for claim in group] for heading, group in claims.items() if heading != ADDITIONS
        }
        for study, claims in studies.items()
    }
    heights = list(map(len, subjects.values()))
    longest = max(len(verdicts) for rows in subjects.values() for verdicts in rows.values())
    size = (4.8, 1.1 + 0.3 * sum(heights))
    drawing, axes = plt.subplots(len(heights), figsize=size, height_ratios=heights, sharex=True, squeeze=False)
    for ax, (study, rows) in zip(axes.flat, subjects.items(), strict=True):
        for row, verdicts in enumerate(rows.values()):
            ordered = [verdict for verdict in MARKS for _ in range(verdicts.count(verdict))]
            for place, verdict in enumerate(ordered):
                ax.add_line(_mark(verdict, [place], [row], size=11))
        ax.set_yticks(range(len(rows)), list(rows))
        ax.set(xticks=[], xlim=(-0.7, longest), ylim=(len(rows) - 0.5, -0.5), frame_on=False)
        ax.tick_params(length=0, labelsize=10.5)
        ax.set_title(study, loc="left", fontweight="bold")
    handles = [_mark(verdict, [], [], size=9) for verdict in MARKS]
    drawing.legend(
        handles=handles, loc="outside lower center", ncols=len(MARKS), frameon=False, columnspacing=1, handletextpad=0
    )
    return drawing


def _mark(verdict: str, x: list[int], y: list[int], size: float) -> Line2D:
    sign, colour = MARKS[verdict]
    outline = TextPath((0, 0), sign)
    middle = outline.get_extents().get_points().mean(axis=0)
    marker = outline.transformed(Affine2D().translate(*-middle))
    return Line2D(x, y, linestyle="", marker=marker, markersize=size, markeredgewidth=0.6, color=colour, label=verdict)
