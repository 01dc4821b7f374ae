import json

import nbformat
import pytest

from ocdlib.book.links import flatten_links, keep_links, link_citations, unknown_citations
from ocdlib.core.files import shipped

TEXT = "[a](primer.ipynb#x), [b\nc](../book/api.md#y), [d](#z), [e](https://example.org/f.md), `g[0](h)`"


def test_links_stay_only_where_their_file_is():
    copy, page = (nbformat.v4.new_notebook(cells=[nbformat.v4.new_markdown_cell(TEXT)]) for _ in range(2))
    keep_links(copy, ["primer.ipynb"])
    flatten_links(page)
    assert copy.cells[0].source == TEXT.replace("[b\nc](../book/api.md#y)", "b\nc")
    assert page.cells[0].source == TEXT.replace("../book/", "")


@pytest.mark.parametrize(
    ("citation", "key"),
    [
        ("Guo et al. (2017)", "guo2017"),
        ("Guo et\nal. 2017", "guo2017"),
        ("Liu (2022)", "liu2022"),
        ("Posocco and Bonnefoy 2021", "posocco2021"),
    ],
)
def test_a_citation_in_prose_leads_to_its_entry(citation, key):
    link = f'<a class="cite" href="bibliography.html#cite-{key}">{citation}</a>'
    assert link_citations(f"<p>(see {citation})</p>") == f"<p>(see {link})</p>"
    elsewhere = f'<pre>{citation}</pre><a href="x">{citation}</a><img alt="{citation}"><p>In March 2021</p>'
    assert link_citations(elsewhere) == elsewhere


def test_every_work_that_is_cited_has_an_entry():
    assert unknown_citations("Guo et al. 2018, Nobody (2017), March 2021") == ["Guo et al. 2018", "Nobody (2017)"]
    root, texts = shipped("book").parent, {}
    for path in [*root.glob("book/*.md"), *root.glob("ocdlib/**/*.py")]:
        texts[path.name] = path.read_text("utf-8")
    for path in [*root.glob("book/*.ipynb"), *root.glob("notebooks/*.ipynb")]:
        texts[path.name] = "\n".join("".join(cell["source"]) for cell in json.loads(path.read_bytes())["cells"])
    assert {name: unknown for name, text in texts.items() if (unknown := unknown_citations(text))} == {}
