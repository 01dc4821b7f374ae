"""Methods against one rival: paired differences, with tests that allow for how many methods there are."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from ocdlib.core.exports import TextTable
from ocdlib.ranking import averages, tables
from ocdlib.ranking.standings import TIE

TESTS = {"t": "paired t test", "wilcoxon": "Wilcoxon signed-rank test"}
COLUMNS = ["track", "difference", "low", "high", "n", "wins", "losses", "worst", "p_value", "p_holm"]


class PairedTable(TextTable):
    """What `Leaderboard.against` returns: a frame with a row for each method, which can also be written for a paper."""

    @property
    def _constructor(self) -> type["PairedTable"]:
        return PairedTable

    def to_text(self) -> pd.DataFrame:
        """The table for reading: titles in place of ids, and differences in percent."""
        columns = {
            "Difference (%)": tables.with_interval(self["difference"], self["low"], self["high"]),
            "Wins": [f"{wins} of {n}" for wins, n in zip(self["wins"], self["n"], strict=True)],
            "Losses": list(map(str, self["losses"])),
            "Worst (%)": tables.percent(self["worst"]),
            "p": list(map(_p_as_text, self["p_value"])),
            "p (Holm)": list(map(_p_as_text, self["p_holm"])),
        }
        return TextTable(columns, tables.rows(self["track"], self.index))

    def to_latex(self, caption: str | None = None, label: str | None = None, **options: Any) -> str | None:
        """`to_text` as a table for the LaTeX package ``booktabs``. Its caption ends in the leaderboard's version.

        Parameters
        ----------
        caption, label : str, optional
            They are written as they are. By default, the caption explains the table.
        **options
            With any, or once the columns have changed, it is written by pandas, as any frame is.
        """
        if options or list(self.columns) != COLUMNS:
            return super().to_latex(caption=caption, label=label, **options)
        return tables.to_latex(self.to_text(), caption, label, self.attrs.get("caption", ""))


def paired_table(samples: pd.DataFrame, tracks: list[str], test: str, caption: str) -> PairedTable:
    """From the differences to the rival, with a column for each method."""
    from statsmodels.stats.multitest import multipletests  # statsmodels is slow to import.

    signs = np.sign(samples.round(TIE))
    table = averages.intervals(samples).rename(columns={"mean": "difference"})
    table = table.assign(track=tracks, wins=(signs > 0).sum(), losses=(signs < 0).sum(), worst=samples.min())
    table["p_value"] = [_p_value(column.dropna(), test) for _, column in samples.items()]
    tested = table["p_value"].dropna()
    table["p_holm"] = pd.Series(multipletests(tested, method="holm")[1], tested.index) if len(tested) else np.nan
    paired = PairedTable(table[COLUMNS].rename_axis("method"))
    paired.attrs["caption"] = caption
    return paired


def _p_value(differences: pd.Series, test: str) -> float:
    """Two-sided, for a difference of 0."""
    if len(differences) < 2:
        return np.nan
    rounded = differences.round(TIE)
    if not rounded.any():
        return 1.0
    if test == "wilcoxon":
        return float(stats.wilcoxon(rounded).pvalue)
    return float(stats.ttest_1samp(differences, 0).pvalue) if rounded.nunique() > 1 else 0.0


def _p_as_text(p: float) -> str:
    return "–" if np.isnan(p) else "<0.001" if p < 0.001 else f"{p:.3f}"
