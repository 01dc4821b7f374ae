"""What a page folds of its code, and the path through the book."""

from html import unescape
from re import sub

import pytest
from bs4 import BeautifulSoup
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from ocdlib.book.builder.contents import listed_pages, read_contents, signposts
from ocdlib.book.builder.folds import fold_code
from ocdlib.core.files import shipped


@pytest.mark.parametrize(
    ("source", "visible"),
    [
        ('show.table(\n    scores["é<b>"],\n    "Ünï & <i>",\n    name="x",\n)', 'show.table(scores["é<b>"])'),
        ('x = 1\nif x < 0:\n    raise ValueError("no")\ny = 2', "x = 1\n\ny = 2"),
        ('for x in y:\n    show.say(f"{x:.1f}")', "for x in y:\n    show.say()"),
        ('ax.plot(x)\nax.set(title="a")\nfigures.percent_axis(ax)', "ax.plot(x)"),
        ('caption = "Long"\nshow.figure(figure, caption, "Alt")', "caption = \nshow.figure(figure)"),
        ("if x:\n    y = 1\nelse:\n    raise Error", "if x:\n    y = 1\nelse:\n    raise Error"),
        ("%time show.say('a')", "%time show.say('a')"),
    ],
)
def test_folds_hide_all_but_the_analysis_and_keep_the_code_whole(source, visible):
    page = fold_code(f'<div class="cell_input">{highlight(source, PythonLexer(), HtmlFormatter())}</div>')
    assert unescape(sub("<[^>]*>", "", page)).strip() == source
    code = BeautifulSoup(page, "html.parser").pre
    assert code.select("b, i") == []
    for fold in code.select(".fold"):
        fold.decompose()
    assert code.get_text().strip() == visible


def test_the_contents_are_short_and_list_every_page_once():
    book = shipped("book")
    assert 1 + sum(map(len, read_contents(book))) <= 20
    files = [*book.glob("*.md"), *book.glob("*.ipynb"), *shipped("notebooks").glob("*.ipynb")]
    assert sorted(["index", *listed_pages(book)]) == sorted(path.stem for path in files)


def test_a_signpost_passes_over_the_further_pages(tmp_path):
    course = "[{file: a, sections: [{file: b}]}, {file: c}]"
    (tmp_path / "_toc.yml").write_text(f"parts: [{{chapters: {course}}}, {{chapters: [{{file: d}}]}}]")
    found = signposts(tmp_path)
    assert list(found) == ["a"]
    assert found["a"].index("course:** {doc}`c`") < found["a"].index("- {doc}`b`")
