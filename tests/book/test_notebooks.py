"""The notebooks' form, and the commands that run them."""

import ast
import re
from pathlib import Path

import matplotlib.pyplot as plt
import nbformat
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from papermill import execute_notebook

from ocdlib.book import show
from ocdlib.book.builder import runs
from ocdlib.book.builder.contents import listed_pages
from ocdlib.book.builder.notebooks import (
    PAGE_LINK,
    SECTION_LINK,
    attach_pictures,
    copy_notebooks,
    describe_parameters,
    detach_pictures,
    set_parameters,
    shipped_notebooks,
)
from ocdlib.book.exports import table_bundle
from ocdlib.cli import main
from ocdlib.core import parts
from ocdlib.core.files import shipped

NOTEBOOKS = shipped_notebooks()


def prose(path):
    return "\n\n".join(cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "markdown")


def files_linked(path):
    return [link["file"] for link in PAGE_LINK.finditer(prose(path))]


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_chapter_is_listed_has_no_outputs_and_checks_its_commented_parameters(name):
    assert name in listed_pages(shipped("book"))
    code = [cell for cell in nbformat.read(NOTEBOOKS[name], 4).cells if cell.cell_type == "code"]
    assert not any(cell.outputs for cell in code)
    assert code[0].metadata.tags == ["parameters"]
    assert "show.begin(globals()" in code[1].source
    assert all(comment for _, _, comment in describe_parameters(NOTEBOOKS[name]))


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_chapters_answer_stands_under_its_own_heading_before_the_exercises(name):
    cells = nbformat.read(NOTEBOOKS[name], 4).cells
    place, *others = [place for place, cell in enumerate(cells) if "answer" in cell.metadata.get("tags", [])]
    assert cells[place - 1].source == "## The answer"
    assert others in ([], [place + 1])  # The figure that shows it.
    assert cells[place + len(others) + 1].source.startswith("## ")
    assert not any("## Exercises" in cell.source for cell in cells[:place])


@pytest.mark.parametrize("path", [*NOTEBOOKS.values(), *sorted(shipped("book").glob("*.ipynb"))], ids=lambda p: p.stem)
def test_each_table_and_figure_has_a_name_of_its_own(path):
    code = "\n".join(cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code")
    for function in ("show.table", "show.figure"):
        calls = [node for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Call)]
        calls = [call for call in calls if ast.unparse(call.func) == function]
        names = {ast.unparse(keyword.value) for call in calls for keyword in call.keywords if keyword.arg == "name"}
        assert len(names) == len(calls)


def test_a_chapter_on_torch_is_refused_without_it_in_one_message(monkeypatch, capsys):
    monkeypatch.setattr(runs, "execute", None)
    monkeypatch.setitem(parts.EXTRAS, "torch", ("no_such_module",))
    for arguments in (["cts_walkthrough"], ["your_own_model", "--sweep", "target", "chalk"]):
        assert main(["run", *arguments]) == 1
        assert re.fullmatch(r"ocdlib: .* needs the extra `torch`.*\n\n.*pip install.*\n", capsys.readouterr().err)
    with pytest.raises(ImportError, match="pip install"):
        show.begin({}, needs="torch")


def test_a_run_keeps_an_edited_notebook_and_a_readers_files_and_drops_its_own_old_tables(tmp_path):
    def run(table):
        output = nbformat.v4.new_output("display_data", table_bundle(pd.DataFrame({"x": [1]}), table, ""))
        cell = nbformat.v4.new_code_cell(f"show({table!r})", outputs=[output])
        return runs.save_run(nbformat.v4.new_notebook(cells=[cell]), tmp_path / "mine.ipynb").name

    assert [run("first"), run("second")] == ["mine.ipynb"] * 2
    edited = (tmp_path / "mine.ipynb").read_text().replace("show(", "my_own(")
    (tmp_path / "mine.ipynb").write_text(edited)
    (tmp_path / "tables" / "notes.csv").write_text("mine")
    assert [run("third"), run("fourth")] == ["mine-2.ipynb"] * 2
    with pytest.raises(ValueError, match=r"would overwrite .*notes\.csv"):
        run("notes")
    assert (tmp_path / "mine.ipynb").read_text() == edited
    assert sorted(path.name for path in (tmp_path / "tables").iterdir()) == ["fourth.csv", "notes.csv"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["cts_tables", "-p", "n_bin", "15"], "Did you mean 'n_bins'"),
        (["cts_tables", "-p", "n_bins", "many"], "type of its default, 10"),
        (["cts_table"], "Did you mean 'cts_tables'"),
        (["primer", "--output", str(shipped("notebooks"))], "would overwrite"),
        (["primer", "--sweep", "n_bin", "5", "10"], "Did you mean 'n_bins'"),
        (["primer", "--sweep", "n_bins", "5", "2.5"], "n_bins is '2.5'"),
        (["primer", "--sweep", "n_bins"], "one or more"),
        (["primer", "--sweep", "shift", "0.1", "0.10"], "twice"),
        (["primer", "--sweep", "seed", "0", "--sweep", "seed", "1"], "in one --sweep"),
        (["primer", "--sweep", "seed", "0", "-p", "seed", "1"], "seed is swept"),
        (["primer", "--sweep", "seed", "0", "--workers", "0"], "workers is 0"),
        (["primer", "--workers", "2"], "need --sweep"),
    ],
)
def test_a_mistake_is_refused_before_any_work(arguments, message, capsys, monkeypatch):
    monkeypatch.setattr(runs, "execute", None)
    assert main(["run", *arguments]) == 1
    assert message in capsys.readouterr().err


def test_an_output_that_is_unwritable_or_holds_a_readers_files_is_refused_before_any_work(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(runs, "execute", None)
    monkeypatch.chdir(tmp_path)
    mine = [Path("primer.ipynb"), Path("site/html/index.html"), Path("file")]
    for path in mine:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    for arguments, message in [
        (["run", "primer", "--output", "."], "would overwrite primer.ipynb"),
        (["run", "primer", "--output", "site"], "no earlier build"),
        (["book", "--output", "site"], "no earlier build"),
        (["run", "primer", "--output", "file/out"], "Cannot write to"),
        (["book", "--output", "file"], "Cannot write to"),
    ]:
        assert main(arguments) == 1
        assert message in capsys.readouterr().err
    assert [path.read_text() for path in mine] == ["mine"] * 3


def test_copies_keep_a_readers_edits_and_link_only_to_each_other(tmp_path):
    (tmp_path / "speed.ipynb").write_text("mine")
    assert main(["notebooks", str(tmp_path)]) == 0
    assert {path.stem for path in tmp_path.glob("*.ipynb")} == set(NOTEBOOKS)
    assert (tmp_path / "speed.ipynb").read_text() == "mine"
    linked = {file for name in NOTEBOOKS.keys() - {"speed"} for file in files_linked(tmp_path / f"{name}.ipynb")}
    assert "primer.ipynb" in linked
    assert [file for file in linked if not (tmp_path / file).exists()] == []


def test_copies_have_folded_solutions_and_name_sections_as_jupyterlab_does(tmp_path):
    copies = copy_notebooks(tmp_path)
    links = [(path, link) for path in copies for link in SECTION_LINK.finditer(prose(path))]
    assert links
    for path, link in links:
        lines = prose(tmp_path / (link["file"] or path.name)).replace("`", "").splitlines()
        headings = [line.partition(" ")[2].replace(" ", "-") for line in lines if line.startswith("#")]
        assert link["anchor"] in headings, (path.name, link[0])
    for cell in (cell for path in copies for cell in nbformat.read(path, 4).cells):
        folded = {"source_hidden": True, "outputs_hidden": True}
        assert (cell.metadata.get("jupyter") == folded) == ("hide-cell" in cell.metadata.get("tags", []))


def test_new_values_and_those_of_stock_papermill_end_in_the_one_parameters_cell(tmp_path):
    source = 'names = [\n    "é",\n]  # who\nword = "é"; n_bins = 10  # how many\nshift = 1.0  # how far'
    cell = nbformat.v4.new_code_cell(source, metadata={"tags": ["parameters"]})
    given = {"names": "a,b", "n_bins": 5}
    options = {"prepare_only": True, "kernel_name": "python3", "language": "python"}
    notebook = execute_notebook(nbformat.v4.new_notebook(cells=[cell]), None, given, **options)
    assert len(notebook.cells) == 2
    set_parameters(notebook, {"n_bins": 15, "word": 'a "b"'})
    assert [cell.source for cell in notebook.cells] == [
        'names = ["a", "b"]  # who\nword = "a \\"b\\""; n_bins = 15  # how many\nshift = 1.0  # how far'
    ]


@pytest.mark.parametrize(
    "text",
    [
        "![x](a.png)",
        '![x](./a.png "title")',
        "![x](<sub/b (1).svg>)",
        "![x](sub/b%20(1).svg)",
        '<img width=3 src="sub/b (1).svg">',
        "![x][it]\n\n[it]: sub/../a.png",
    ],
)
def test_a_picture_travels_in_its_notebook_to_its_page(text, tmp_path):
    for name in ("sub", "_static"):
        (tmp_path / name).mkdir()
    for name in ("a.png", "sub/b (1).svg"):
        (tmp_path / name).write_text("pixels")
    others = "\n\n![y](absent.png) ![z](https://example.org/a.png)"
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_markdown_cell(text + others)])
    attach_pictures(notebook, tmp_path)
    nbformat.validate(notebook)
    assert f"attachment:{next(iter(notebook.cells[0].attachments))}" in notebook.cells[0].source
    detach_pictures(notebook, tmp_path)
    (picture,) = (tmp_path / "_static").iterdir()
    assert picture.read_text() == "pixels"
    assert f"_static/{picture.name}" in notebook.cells[0].source
    assert notebook.cells[0].source.endswith(others)


@pytest.mark.slow
def test_a_readers_notebook_runs_beside_its_files_and_a_failure_keeps_the_last_good_one(tmp_path, monkeypatch, capfd):
    cells = [
        nbformat.v4.new_markdown_cell("# Mine\n\n![One](beside.png)\n\nAnd <img src='beside.png' alt='two'>"),
        nbformat.v4.new_code_cell("names = ['a']\ntable = ''", metadata={"tags": ["parameters"]}),
        nbformat.v4.new_code_cell("import helper\nwords = open('beside.txt').read() + open(table).read()"),
        nbformat.v4.new_code_cell(
            "from tqdm import tqdm\nfrom ocdlib.book import show\nshow.begin(globals())\n"
            "show.say(f'{helper.VERB} **{show.listed(tqdm(names))}** {words}.')"
        ),
    ]
    monkeypatch.chdir(tmp_path)
    Path("work").mkdir()
    nbformat.write(nbformat.v4.new_notebook(cells=cells), "work/mine.ipynb")
    for name, text in {"work/helper.py": "VERB = 'Saw'", "work/beside.txt": "here", "typed.txt": " too"}.items():
        Path(name).write_text(text)
    plt.imsave("work/beside.png", [[0, 1]])

    executed, page = runs.run_notebook("work/mine.ipynb", {"names": "<script>x,b", "table": "typed.txt"}, Path())
    good = page.read_text() + executed.read_text()
    assert "Saw <strong>&lt;script&gt;x and b</strong> here too." in page.read_text()
    pictures = BeautifulSoup(page.read_text(), "html.parser").select("article img")
    assert [(page.parent / each["src"]).read_bytes() for each in pictures] == [Path("work/beside.png").read_bytes()] * 2
    assert describe_parameters(executed)[0][1] == ["<script>x", "b"]
    assert len(nbformat.read(executed, 4).cells) == len(cells)
    assert "it/s" not in good
    assert str(tmp_path) not in good
    assert all("it/s" in line for line in capfd.readouterr().err.splitlines() if line.strip())

    with pytest.raises(ValueError, match=r"(?s)FileNotFoundError.*mine\.failed\.ipynb"):
        runs.run_notebook("work/mine.ipynb", {"table": "absent.txt"}, Path())
    assert page.read_text() + executed.read_text() == good
    assert "FileNotFoundError" in Path("mine.failed.ipynb").read_text()
