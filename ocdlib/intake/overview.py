"""Say what was found in a benchmark's data before any work, so that a missing domain or a split class is seen."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

MAX_SHOWN = 70  # Classes.


def overview(name: str, noun: str, domains: np.ndarray, labels: np.ndarray, classes: Sequence[str]) -> str:
    """The number of examples of each class in each domain, as text. ``noun`` says what an example is."""
    counts = pd.crosstab(np.array(classes)[labels], domains).rename_axis(index=None, columns=None)
    counts = pd.concat([counts, counts.sum().to_frame("all classes").T])
    heading = f"{name}: {len(labels):,} {noun}, {counts.shape[1]} domains, {len(classes)} classes"
    return f"{heading}\n{counts.to_string(max_rows=MAX_SHOWN, line_width=120)}"
