import pytest

from ocdlib.core.parameters import check_parameters, defaults_of, typed
from ocdlib.records.benchmarks import RECIPES, recipe

DEFAULTS = {"n_bins": 10, "weight": 0.3, "flip": True, "name": "a", "names": ["a"], "counts": [5], "labels": []}
DEFAULTS |= {"limit": None, "sizes": (1, 2), "options": {}}


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("n_bins", "15", 15),
        ("weight", "1e-3", 0.001),
        ("weight", 1, 1.0),
        ("flip", "false", False),
        ("name", 2024, "2024"),
        ("names", "pacs", ["pacs"]),
        ("names", "pacs, no", ["pacs", "no"]),
        ("names", '["pacs", no]', ["pacs", "no"]),
        ("counts", "[5, 10]", [5, 10]),
        ("counts", 7, [7]),
        ("labels", "", []),
        ("limit", "5", 5),
        ("sizes", "3,4", [3, 4]),
        ("options", "{a: 1}", {"a": 1}),
    ],
)
def test_a_value_takes_the_type_of_its_default(name, given, expected):
    assert repr(typed({name: given}, DEFAULTS)[name]) == repr(expected)


@pytest.mark.parametrize(
    "given", [{"n_bins": "1.5"}, {"n_bins": 1.5}, {"flip": "maybe"}, {"counts": "a"}, {"names": "[a"}]
)
def test_a_value_of_another_type_is_named(given):
    with pytest.raises(ValueError, match=f"{next(iter(given))} is .* type of its default"):
        typed(given, DEFAULTS)


@pytest.mark.parametrize(
    ("line", "given", "expected"),
    [
        ("shift = 0", "0.2", 0.2),
        ("shift = 0", "2", 2),
        ("shift = [0, 1]", "0,0.5", [0, 0.5]),
        ("shift = 1 / 3", "1", 1.0),
        ("shift = 0.4", "1/4", 0.25),
        ("shift = np.pi / 8", "1e-3", 0.001),
        ("shift: float = 0", "0.2", 0.2),
        ("%matplotlib inline\nshift = Path('a')", "b", "b"),
    ],
)
def test_a_notebooks_default_may_be_whole_or_computed(line, given, expected):
    assert repr(typed({"shift": given}, defaults_of(line), fractions=True)["shift"]) == repr(expected)


@pytest.mark.parametrize("name", ["n_bins", "seed", "epochs", "bin_counts"])
def test_a_notebooks_count_stays_whole(name):
    with pytest.raises(ValueError, match=f"{name} is '1.5'"):
        typed({name: "1.5"}, {name: 10}, fractions=True)


def test_what_papermill_injects_is_typed_and_checked():
    cells = ["", "n_bins = 10\nnames = ['a']", "# Parameters\nnames = 'x,y'\n", "begin(globals())"]
    check_parameters(namespace := {"In": cells, "names": "x,y"})
    assert namespace["names"] == ["x", "y"]
    cells[2] = "# Parameters\nn_bin = 15\n"
    with pytest.raises(ValueError, match="Did you mean 'n_bins'"):
        check_parameters({"In": cells, "n_bin": 15})


@pytest.mark.parametrize("profile", RECIPES)
def test_a_users_own_images_are_mirrored_only_on_request(profile):
    assert not recipe("mine", profile).flip
    assert recipe("mine", f"{profile},flip=true") == recipe("pacs", profile) == RECIPES[profile]


def test_profiles_adapt_to_digits_and_take_changes():
    assert (recipe("digits_dg", "paper").size, recipe("digits_dg", "paper").flip) == (32, False)
    changed = recipe("mine", "cpu,backbone=resnet50.a1_in1k,epochs=2,flip=false")
    assert (changed.backbone, changed.epochs, changed.flip, changed.frozen) == ("resnet50.a1_in1k", 2, False, ())
    for profile, message in {
        "gpu": "one of 'cpu'",
        "cpu,epoch=2": "Did you mean 'epochs'",
        "cpu,epochs=0": "epochs is 0",
    }.items():
        with pytest.raises(ValueError, match=message):
            recipe("pacs", profile)
