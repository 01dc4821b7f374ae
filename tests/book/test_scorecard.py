"""The scorecard's tables, and its links into the built book."""

import re
from functools import cache
from pathlib import Path

import pytest
from bs4 import BeautifulSoup

from ocdlib.book import scorecard
from ocdlib.core.markup import Link
from ocdlib.evaluation.verdicts import FAILS, HOLDS, Claim
from ocdlib.study.papers import ADDITIONS

HTML = Path(__file__).parents[2] / "_build" / "html"
ESTIMATE = re.compile(r"[+−]?\d+\.\d+ \[[^\]]+\]")
CLAIMS = {
    "Table 1": [Claim("It wins.", "page#wins", "-4.8", "-1.0 [-2.0, -0.5]", HOLDS), Claim("It scales.", "page#rest")],
    ADDITIONS: [Claim("It wins elsewhere.", "page#more", "–", "+1.0", FAILS)],
}


def test_every_claim_stands_in_one_table_and_additions_are_not_counted():
    judged, rest = scorecard.table(CLAIMS), scorecard.not_rerun({"Paper": CLAIMS})
    assert [link.text for _, link in judged.index] == ["It wins.", "It wins elsewhere."]
    assert judged.iloc[0].tolist() == ["holds", "−1.0 [−2.0, −0.5]", "−4.8"]
    assert rest.index.tolist() == [("Paper", Link("It scales.", "page#rest"))]
    (ax,) = scorecard.figure({"Paper": CLAIMS}).axes
    assert [label.get_text() for label in ax.get_yticklabels()] == ["Table 1"]
    assert [line.get_label() for line in ax.lines] == [HOLDS]


@cache
def page(name):
    return BeautifulSoup((HTML / name).read_text("utf-8"), "html.parser")


@pytest.mark.slow
def test_each_row_leads_to_a_section_that_shows_its_numbers():
    rows = [row for row in page("scorecard.html").select("figure.ocd tbody tr") if row.a]
    assert len(rows) > 30
    faults = []
    for row in rows:
        name, _, anchor = row.a["href"].partition("#")
        section = page(name).find(id=anchor) if anchor else None
        shown = section and " ".join(section.get_text().split())
        if not shown or any(estimate not in shown for estimate in ESTIMATE.findall(row.get_text())):
            faults.append(f"{row.a['href']}: {row.get_text(' ')}")
    assert faults == []
