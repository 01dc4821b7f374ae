"""Tables of claims and their verdicts, as the scorecard shows them."""

from collections import Counter
from collections.abc import Mapping, Sequence

import pandas as pd
from matplotlib.figure import Figure

from ocdlib.book import figures
from ocdlib.book.show import listed, minus_signs
from ocdlib.core.markup import Link
from ocdlib.evaluation.verdicts import FAILS, HOLDS, IN_PART, NOT_RERUN, UNDECIDED, Claim
from ocdlib.methods import BLUE, GREY, RED, SKY
from ocdlib.study.papers import ADDITIONS

__all__ = ["estimates", "table"]

Claims = Mapping[str, Sequence[Claim]]
COLOURS = {HOLDS: BLUE, IN_PART: SKY, UNDECIDED: GREY, FAILS: RED, NOT_RERUN: "white"}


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


def counts(claims: Claims) -> dict[str, int]:
    """How many of a study's own claims have each verdict."""
    found = Counter(claim.verdict for heading, group in claims.items() if heading != ADDITIONS for claim in group)
    return {verdict: found[verdict] for verdict in COLOURS}


def tally(claims: Claims) -> str:
    """`counts` as a sentence."""
    found = counts(claims)
    verdicts = listed(f"*{verdict}* ({count})" for verdict, count in found.items() if count)
    return f"The verdicts on its {sum(found.values())} claims: {verdicts}."


def figure(studies: Mapping[str, Claims]) -> Figure:
    """A bar for each study, cut into its verdicts."""
    found = pd.DataFrame({study: counts(claims) for study, claims in studies.items()}).T
    drawing, (ax,) = figures.panels(1)
    drawing.set_size_inches(6.4, 1.1 + 0.45 * len(studies))
    found.plot.barh(stacked=True, color=COLOURS, edgecolor="0.3", linewidth=0.6, width=0.7, ax=ax)
    for verdict, bars in zip(found, ax.containers, strict=True):
        labels = [str(count or "") for count in found[verdict]]
        ax.bar_label(bars, labels, label_type="center", color="white" if verdict in (HOLDS, FAILS) else "black")  # type: ignore[arg-type]
    ax.invert_yaxis()
    ax.set(xlabel="Claims")
    figures.legend_above(drawing, ax, columns=len(COLOURS))
    return drawing
