"""The notebooks' form, and the commands that run them."""

import nbformat
import pytest
import yaml

from ocdlib.book import build
from ocdlib.cli import main
from ocdlib.files import shipped

NOTEBOOKS = build.shipped_notebooks()


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_chapter_is_listed_has_no_outputs_and_checks_its_commented_parameters(name):
    contents = yaml.safe_load((shipped("book") / "_toc.yml").read_text())
    assert {"file": name} in [chapter for part in contents["parts"] for chapter in part["chapters"]]
    code = [cell for cell in nbformat.read(NOTEBOOKS[name], 4).cells if cell.cell_type == "code"]
    assert not any(cell.outputs for cell in code)
    assert code[0].metadata.tags == ["parameters"]
    assert "show.begin(globals())" in code[1].source
    assert all(comment for _, _, comment in build.describe_parameters(NOTEBOOKS[name]))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["cts_tables", "-p", "n_bin", "15"], "Did you mean 'n_bins'"),
        (["cts_tables", "-p", "n_bins", "many"], "type of its default, 10"),
        (["cts_table"], "Did you mean 'cts_tables'"),
        (["primer", "--output", str(shipped("notebooks"))], "would overwrite"),
    ],
)
def test_a_mistake_is_refused_before_any_work(arguments, message, capsys, monkeypatch):
    monkeypatch.setattr(build, "execute", None)
    assert main(["run", *arguments]) == 1
    assert message in capsys.readouterr().err


def test_copying_the_notebooks_keeps_a_readers_edits(tmp_path):
    (tmp_path / "primer.ipynb").write_text("mine")
    assert main(["notebooks", str(tmp_path)]) == 0
    assert {path.stem for path in tmp_path.glob("*.ipynb")} == set(NOTEBOOKS)
    assert (tmp_path / "primer.ipynb").read_text() == "mine"


def test_a_readers_notebook_becomes_a_page_without_progress_paths_or_markup_from_names(tmp_path):
    cells = [
        nbformat.v4.new_markdown_cell("# Mine"),
        nbformat.v4.new_code_cell("names = ['a']", metadata={"tags": ["parameters"]}),
        nbformat.v4.new_code_cell(
            "from tqdm import tqdm\nfrom ocdlib.book import show\nshow.begin(globals())\n"
            "show.say(f'Saw **{show.listed(tqdm(names))}**.')"
        ),
    ]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), tmp_path / "mine.ipynb")
    executed, page = build.run_notebook(str(tmp_path / "mine.ipynb"), {"names": "<script>x,b"}, tmp_path / "out")
    assert "Saw <strong>&lt;script&gt;x and b</strong>" in page.read_text()
    assert "it/s" not in page.read_text()
    assert str(tmp_path) not in page.read_text() + executed.read_text()
