import subprocess
import sys

import numpy as np
import pytest

from ocdlib import Outputs, TemperatureScaling

LOGITS = [[2.0, 0.0], [0.0, 1.0]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"logits": [[0, 1], [np.nan, 0]]}, r"logits has NaN or \+inf in row 1"),
        ({"logits": [[np.inf, 1]]}, r"logits has NaN or \+inf in row 0"),
        ({"logits": [[0, 1], [-np.inf, -np.inf]]}, "masks every class in row 1"),
        ({"logits": []}, "logits has no rows"),
        ({"logits": [[[1, 2]]]}, "needs 1 or 2 dimensions"),
        ({"logits": [["a", "b"]]}, "logits must hold numbers"),
        ({"logits": LOGITS, "domains": ["a"]}, "domains has 1 rows where 2"),
        ({"logits": LOGITS, "domains": ["a", None]}, "domains is missing in row 1"),
        ({"logits": LOGITS, "features": [[0], [np.inf]]}, "features is not finite in row 1"),
        ({"logits": LOGITS, "views": {"style": LOGITS}}, r"views\['style'\], of \(draws, n, K\)"),
        ({"logits": LOGITS, "views": {"style": np.zeros((1, 2, 3))}}, "3 classes"),
    ],
)
def test_bad_input_names_the_argument_and_the_row(arguments, message):
    with pytest.raises(ValueError, match=message):
        Outputs(**arguments)


def test_picking_rows_keeps_every_field_aligned(make_outputs):
    outputs, _ = make_outputs()
    picked = outputs[[7, 3]]
    assert picked.fields().keys() == outputs.fields().keys()
    np.testing.assert_array_equal(picked.views["style"][:, 1], outputs.views["style"][:, 3])
    np.testing.assert_array_equal(picked.distances["train"][0], outputs.distances["train"][7])


def test_importing_ocdlib_loads_neither_torch_nor_matplotlib():
    code = "import sys, ocdlib; sys.exit(bool({'torch', 'matplotlib'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_an_unknown_field_lists_the_known_ones():
    with pytest.raises(ValueError, match=r"'stlye', but must be one of .*'style'"):
        Outputs([[2, 0]]).require("stlye")


@pytest.mark.parametrize("logits", [[2] * 100, [[2]] * 100])
def test_one_sigmoid_logit_is_two_columns(logits):
    fitted = TemperatureScaling().fit(logits, [1, 1, 1, 0] * 25)
    assert fitted.temperature_ == pytest.approx(2 / np.log(3))
    np.testing.assert_allclose(fitted.predict_proba(logits), [[0.25, 0.75]] * 100)


@pytest.mark.parametrize("logits", [[[0.8, 0.2]], [[0.33, 0.33, 0.33]], np.linspace(0, 1, 50)])
def test_probabilities_given_as_logits_are_refused_in_a_fit(logits):
    with pytest.raises(ValueError, match="look like probabilities"):
        TemperatureScaling().fit(logits, [0] * len(logits))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("logits", [[[0.8, 0.2], [0.5, 0.1]], [[2, -1]], [1.0], np.linspace(0, 2, 50)])
def test_other_logits_get_no_warning(logits):
    assert len(Outputs(logits)) == len(logits)


def test_a_zero_probability_gets_a_floor_that_overtakes_no_class():
    proba = np.array([[0.9999, 0.0001, 0], [0.7, 0.3, 0]])
    np.testing.assert_allclose(np.exp(Outputs.from_probabilities(proba).clip_zeros().logits)[:, 2], [0.00005, 0.001])
    assert np.isfinite(TemperatureScaling().fit(Outputs.from_probabilities(proba), [0, 2]).temperature_)
    np.testing.assert_allclose(np.exp(Outputs.from_probabilities([0.25]).logits), [[0.75, 0.25]])
