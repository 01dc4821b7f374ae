import json
import re

import nbformat
import pytest

from ocdlib.book.builder.notebooks import flatten_links, keep_links
from ocdlib.book.builder.pages import link_citations, link_terms, terms, unknown_citations
from ocdlib.core.files import shipped

TEXT = "[a](primer.ipynb#x), [b\nc](../book/api.md#y), [d](#z), [e](https://example.org/f.md), `g[0](h)`"


def test_links_stay_only_where_their_file_is():
    copy, page = (nbformat.v4.new_notebook(cells=[nbformat.v4.new_markdown_cell(TEXT)]) for _ in range(2))
    keep_links(copy, {"primer.ipynb": nbformat.v4.new_notebook()})
    flatten_links(page)
    assert copy.cells[0].source == TEXT.replace("[b\nc](../book/api.md#y)", "b\nc")
    assert page.cells[0].source == TEXT.replace("../book/", "")


def test_a_link_to_a_section_takes_jupyterlabs_form_and_comes_back():
    text = "## Does `fit` beat TS (50%)?\n\n[a](#does-fit-beat-ts-50), [b](other.ipynb#does-fit-beat-ts-50)"
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_markdown_cell(text)])
    keep_links(notebook, {"other.ipynb": notebook})
    assert notebook.cells[0].source == text.replace("does-fit-beat-ts-50", "Does-fit-beat-TS-(50%)?")
    flatten_links(notebook)
    assert notebook.cells[0].source == text


def test_a_term_is_linked_where_a_sentence_of_the_article_first_has_it():
    page = (
        '<p>ECE</p><article><h1>ECE</h1><code>seed</code><span class="math">NLL</span><table><td>TS</td></table>'
        '<img alt="oracle"><a href="x">floor</a><p>Out-of-domain, a confidence interval, nll and CTSS. Temperature\n'
        "scaling is TS, so temperature scaling has one temperature. Two seeds, one seed, and ECE.</p></article>logit"
    )
    linked = link_terms(page)
    assert re.findall(r'href="glossary.html#(.*?)".*?>(.*?)</a>', linked, re.DOTALL) == [
        ("ts", "Temperature\nscaling"),
        ("temperature", "temperature"),
        ("seed", "seeds"),
        ("ece", "ECE"),
    ]
    assert re.sub(r'<a class="term".*?>(.*?)</a>', r"\1", linked, flags=re.DOTALL) == page
    assert terms()["floor"][1].startswith("The floor is the ECE that chance alone gives")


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
