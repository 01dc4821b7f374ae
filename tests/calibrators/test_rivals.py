import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_classification
from sklearn.model_selection import LeaveOneGroupOut
from sklearn.naive_bayes import GaussianNB

from ocdlib import Outputs, save
from ocdlib.calibrators.ensemble import SeedEnsemble
from ocdlib.calibrators.folds import FoldCalibrator
from ocdlib.calibrators.temperature import UnrelatedTemperatureScaling


def test_unrelated_rows_count_a_tenth_and_have_uniform_labels(make_outputs):
    outputs, labels = make_outputs()
    unrelated = 3 * np.random.default_rng(1).normal(size=outputs.shape)

    def loss(temperature):
        own = log_softmax(outputs.logits / temperature, axis=1)[np.arange(len(labels)), labels]
        return -own.mean() - 0.1 * log_softmax(unrelated / temperature, axis=1).mean()

    fitted = UnrelatedTemperatureScaling().fit(Outputs(outputs.logits, views={"unrelated": [unrelated]}), labels)
    assert fitted.temperature_ == pytest.approx(minimize_scalar(loss, bounds=(0.1, 10)).x, rel=1e-4)


def test_grouped_folds_leave_whole_domains_out():
    X, y = make_classification(150, random_state=0)
    domains = np.arange(150) % 3
    expected = CalibratedClassifierCV(GaussianNB(), cv=list(LeaveOneGroupOut().split(X, y, domains))).fit(X, y)
    found = FoldCalibrator(GaussianNB(), grouped=True).fit(X, y, domains)
    np.testing.assert_allclose(found.predict_proba(X), expected.predict_proba(X))


def test_saving_the_folds_is_refused_for_their_classifiers(tmp_path):
    X, y = make_classification(50, random_state=0)
    with pytest.raises(TypeError, match="holds fitted copies of its classifier"):
        save(FoldCalibrator(GaussianNB()).fit(X, y, np.zeros(50)), tmp_path / "folds")


@pytest.mark.parametrize(("calibrator", "view"), [(SeedEnsemble, "seeds"), (UnrelatedTemperatureScaling, "unrelated")])
def test_a_missing_view_that_cannot_be_measured_is_asked_for(make_outputs, calibrator, view):
    with pytest.raises(ValueError, match=rf"needs '{view}'.*views={{'{view}': \[other_logits\]}}\)\.$"):
        calibrator().fit(*make_outputs())
