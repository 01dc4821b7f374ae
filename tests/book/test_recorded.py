"""The recorded executions of the chapters that need torch. `ocdlib book --record` renews them."""

import re
from copy import deepcopy

import pytest
from bs4 import BeautifulSoup

from ocdlib.book.builder.notebooks import needs_torch, shipped_notebooks
from ocdlib.book.builder.runs import recorded_execution, repeated_execution
from ocdlib.book.exports import TABLE, exports_of, read_notebook
from ocdlib.core.files import shipped

CHAPTERS = {name: path for name, path in shipped_notebooks().items() if needs_torch(read_notebook(path))}
NUMBER = re.compile(r"[+−-]?\d+(?:\.(\d+))?")
STALE = "The record is stale. Run `ocdlib book --record`, and commit book/recorded."


def text_of(notebook):
    """All that the code cells show, but for the pixels of figures."""
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    bundles = [output.get("data") or {"text/plain": output.text} for output in outputs]
    texts = [
        BeautifulSoup(bundle["text/html"], "html.parser").get_text(" ")
        if "text/html" in bundle
        else bundle["text/plain"]
        for bundle in bundles
    ]
    return " ".join(" ".join(texts).split())


def check_same(first, second):
    """Another processor rounds otherwise. That may turn a printed last digit, or move one image to the next bin."""
    names, others = ([(each.file, each.payload.get("columns")) for each in exports_of(one)] for one in (first, second))
    assert names == others, STALE
    for one, other in zip(exports_of(first), exports_of(second), strict=True):
        if one.kind == TABLE:
            numbers = [table.frame().select_dtypes("number").to_numpy() for table in (one, other)]
            assert numbers[0] == pytest.approx(numbers[1], abs=0.002, nan_ok=True), STALE
    text, other_text = text_of(first), text_of(second)
    assert NUMBER.sub("#", text) == NUMBER.sub("#", other_text), STALE
    for one, other in zip(NUMBER.finditer(text), NUMBER.finditer(other_text), strict=True):
        gap = abs(float(one[0].replace("−", "-")) - float(other[0].replace("−", "-")))
        assert gap <= (2.5 * 10 ** -len(one[1]) if one[1] else 1), STALE


def test_just_the_chapters_on_torch_have_a_record_and_it_is_of_their_code():
    assert {path.stem for path in (shipped("book") / "recorded").iterdir()} == set(CHAPTERS) != set()
    for path in CHAPTERS.values():
        sources = [[cell.source for cell in each.cells] for each in (recorded_execution(path), read_notebook(path))]
        assert sources[0] == sources[1], STALE


@pytest.mark.parametrize("change", [("raw", "0.", "1."), ("text/html", "was ", "was 9"), ("text/html", " on ", " in ")])
def test_another_number_or_word_is_stale(change):
    recorded = recorded_execution(CHAPTERS["your_own_model"])
    check_same(recorded, other := deepcopy(recorded))
    kind, old, new = change
    for bundle in (output.get("data", {}) for cell in other.cells for output in cell.get("outputs", [])):
        holder, key = (bundle.get(TABLE, {}), "rows") if kind == "raw" else (bundle, kind)
        if key in holder:
            holder[key] = holder[key].replace(old, new)
    with pytest.raises(AssertionError, match="stale"):
        check_same(recorded, other)


@pytest.mark.slow
@pytest.mark.parametrize("name", CHAPTERS)
def test_a_chapter_still_gives_its_record(name):
    check_same(recorded_execution(CHAPTERS[name]), repeated_execution(CHAPTERS[name]))
