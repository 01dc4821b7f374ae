"""The scorecard's tables."""

from collections import Counter
from collections.abc import Mapping, Sequence

import pandas as pd

from ocdlib.book.show import listed, minus_signs
from ocdlib.markup import Link
from ocdlib.study.verdicts import ADDITIONS, Claim

Claims = Mapping[str, Sequence[Claim]]


def table(claims: Claims) -> pd.DataFrame:
    """A row for each claim, which links to its evidence."""
    rows = {
        (part, Link(claim.text, claim.chapter)): [minus_signs(claim.paper), minus_signs(claim.ours), claim.verdict]
        for part, own in claims.items()
        for claim in own
    }
    return pd.DataFrame(list(rows.values()), pd.MultiIndex.from_tuples(rows), ["The paper's", "Ours", "Verdict"])


def tally(claims: Claims) -> str:
    counts = Counter(claim.verdict for part, own in claims.items() if part != ADDITIONS for claim in own)
    verdicts = listed(f"*{verdict}* ({count})" for verdict, count in counts.most_common())
    return f"The verdicts on its {counts.total()} claims: {verdicts}."
