import pandas as pd
import pytest

from ocdlib.reading.cells import in_time_order
from ocdlib.reading.predictions import read_predictions


@pytest.mark.parametrize(
    "names",
    [
        ["2020-12", "2021-3", "2021-10"],
        ["Dec 2020", "March 2021", "Apr. 2021", "Sept 2021"],
        ["Dec-20", "Mar-21", "Apr-21"],
        ["12/2020", "03/2021"],
        ["202012", "202103"],
        ["2020Q4", "2021-Q1"],
        ["Q4 2020", "Q1 2021"],
        ["H2 2020", "H1 2021"],
        ["2020-W53", "2021-W05", "2021-W9", "2021-W10"],
        ["31.12.2020", "24.03.2021", "01.04.2021"],
        ["12/31/2020", "3/24/2021", "4/1/2021"],
        ["01/11/2020", "01/02/2021", "01/03/2021"],
        ["December 31, 2020", "April 1, 2021"],
        ["2020-12-31 23:00:00", "2021-01-01 08:00:00", "2021-01-01 09:00:00"],
        ["1999", "2000"],
        ["1999.0", "2000.0"],
        ["1990s", "2000s"],
        ["2019S2", "2020S1"],
        ["2023 Sep 07", "2023 Oct 05"],
        ["Wed, 25 Dec 2024", "Monday, 6 Jan 2025"],
        ["FY1999", "FY 2000"],
        ["2008Q2", "2008Q4", "2009Q1"],
        ["4Q2008", "1Q2009"],
        ["Q4 08", "Q1 09"],
        ["Q4'08", "Q1'09"],
        ["2020M9", "2020M10", "2021M01"],
        ["Week 9 2024", "Week 10 2024"],
        ["2020-21", "2021-22"],
        ["2009/2010", "2010/2011"],
        ["31/12/24", "15/01/25"],
        ["31-Dec-24", "15-Jan-25"],
        ["Dec 1st, 2024", "Jan 22nd, 2025"],
        ["2024-12-30/2025-01-05", "2025-01-06/2025-01-12"],
    ],
)
def test_periods_come_in_their_order_of_time(names):
    assert in_time_order(names[::-1]) == names


@pytest.mark.parametrize(
    "names", [["1", "2"], ["1001", "1002"], ["May", "June"], ["2021", "other"], ["01/02/2021", "02/01/2021"], ["?"]]
)
def test_other_names_and_dates_of_uncertain_order_have_none(names):
    assert in_time_order(names) is None


def test_domains_that_are_periods_are_numbered_by_time():
    table = pd.DataFrame({"y": [0, 1, 1], "z": [-2, 2, 3], "month": ["Apr 2021", "Mar 2021", "Dec 2020"]})
    found = read_predictions(table, "y", "month", ["z"], "logits")
    assert (found.domain_names, found.domains.tolist()) == (["Dec 2020", "Mar 2021", "Apr 2021"], [2, 1, 0])
    assert found.domains_are_times
    assert not read_predictions(table, "y", None, ["z"], "logits").domains_are_times
