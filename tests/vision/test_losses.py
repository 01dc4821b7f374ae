"""Each loss against its formula, written out in NumPy and in loops."""

import numpy as np
import pytest
import torch
from scipy import stats
from scipy.special import softmax
from sklearn.metrics import log_loss

from ocdlib.records.benchmarks import CALIBRATING_LOSSES, TRAINING_VARIANTS
from ocdlib.vision.variants import LOSSES, STYLE_AUGMENTATIONS, focal, mbls, mdca, mixup

N, K = 12, 5


@pytest.fixture(params=range(3))
def batch(request):
    rng = np.random.default_rng(request.param)
    return 4 * rng.normal(size=(N, K)), rng.integers(K, size=N)


def value(loss, logits, labels, **settings):
    """The loss of a model that passes its input on."""
    return loss(lambda inputs: inputs, torch.tensor(logits), torch.tensor(labels), **settings).item()


def cross_entropy(logits, labels):
    return log_loss(labels, softmax(logits, axis=1), labels=range(K))


def test_every_name_has_a_training():
    assert list(LOSSES) == list(CALIBRATING_LOSSES)
    assert ["plain", *STYLE_AUGMENTATIONS, *LOSSES] == list(TRAINING_VARIANTS)


def test_focal_loss_weighs_an_image_by_the_cube_of_its_doubt(batch):
    logits, labels = batch
    of_label = softmax(logits, axis=1)[range(N), labels]
    assert value(focal, *batch) == pytest.approx(np.mean(-((1 - of_label) ** 3) * np.log(of_label)))
    assert value(focal, *batch, gamma=0) == pytest.approx(cross_entropy(*batch))


def test_mdca_adds_the_mean_gap_between_each_classs_probability_and_its_share(batch):
    logits, labels = batch
    gaps = [abs(softmax(logits, axis=1)[:, k].mean() - np.mean(labels == k)) for k in range(K)]
    assert value(mdca, *batch) == pytest.approx(cross_entropy(*batch) + np.mean(gaps))
    assert value(mdca, *batch, weight=5) == pytest.approx(cross_entropy(*batch) + 5 * np.mean(gaps))


def test_mbls_adds_what_lies_beyond_the_margin(batch):
    excess = [max(0, max(row) - logit - 6) for row in batch[0] for logit in row]
    assert max(excess) > 0
    assert value(mbls, *batch) == pytest.approx(cross_entropy(*batch) + 0.1 * np.mean(excess))
    assert value(mbls, *batch, margin=100) == pytest.approx(cross_entropy(*batch))


def test_mixup_blends_labels_as_it_blends_images(batch):
    """Image i is the i-th unit vector, so a blended image shows how much it has of each."""
    logits, labels = batch
    seen = []

    def model(images):
        seen.append(images.numpy())
        return torch.tensor(logits)

    torch.manual_seed(0)
    loss = mixup(model, torch.eye(N, dtype=torch.float64), torch.tensor(labels), alpha=2)
    (blends,) = seen
    assert 0 < blends.diagonal().min() < 1
    np.testing.assert_allclose([blends.sum(axis=0), blends.sum(axis=1)], 1)
    soft_labels = blends @ np.eye(K)[labels]
    assert loss.item() == pytest.approx(-(soft_labels * np.log(softmax(logits, axis=1))).sum(axis=1).mean())


def test_mixup_draws_its_share_from_a_beta_distribution():
    shares = []

    def model(images):
        shares.append(images.diagonal().min().item())
        return images

    torch.manual_seed(0)
    for _ in range(1000):
        mixup(model, torch.eye(N, dtype=torch.float64), torch.arange(N))
    edges = [0, 0.01, 0.2, 0.5, 0.8, 0.99, 1]
    expected = len(shares) * np.diff(stats.beta.cdf(edges, 0.2, 0.2))
    assert stats.chisquare(np.histogram(shares, edges)[0], expected).pvalue > 0.01


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("precision", [torch.float32, torch.bfloat16])
def test_a_model_that_is_certain_has_a_finite_gradient(name, precision):
    logits = (1000 * torch.eye(K, dtype=precision)).requires_grad_()
    LOSSES[name](lambda _: logits, torch.zeros(K, 1), torch.tensor([0, 1, 2, 0, 0])).backward()
    assert logits.grad.isfinite().all()
    assert logits.grad.any()
