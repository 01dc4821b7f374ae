"""Choose validation rows so that a group, such as one patient's rows, stays on one side of the split."""

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

VALIDATION_SHARE = 0.2


def hold_out(domains: np.ndarray, labels: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """A mask of the rows whose group is among the lowest fifth in some domain and class.

    The rows of a group share one of ``ranks``, which should be in a random order.
    """
    held_out: list[object] = []
    for _, cell in pd.Series(ranks).groupby([domains, labels]):
        distinct = np.unique(cell)
        held_out.extend(distinct[: round(VALIDATION_SHARE * len(distinct))])
    return pd.Series(ranks).isin(held_out).to_numpy()


def with_copies(groups: np.ndarray, contents: np.ndarray) -> np.ndarray:
    """A number for each row's group, where groups that hold a copy of the same content have become one."""
    group_numbers, content_numbers, n_rows = pd.factorize(groups)[0], pd.factorize(contents)[0], len(groups)
    links = coo_array((np.ones(n_rows), (group_numbers, n_rows + content_numbers)), shape=(2 * n_rows, 2 * n_rows))
    return connected_components(links, directed=False)[1][group_numbers]
