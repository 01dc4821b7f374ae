from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import timm
import torch

from ocdlib.probing.perturbations import restyle, style_of
from ocdlib.records.benchmarks import Recipe
from ocdlib.vision import training
from ocdlib.vision.datasets import as_pixels
from ocdlib.vision.digits import make_digit_domains
from ocdlib.vision.models import best_device, build_model
from ocdlib.vision.training import augment, train
from ocdlib.vision.variants import dsu, mixstyle

RECIPE = Recipe("small_cnn", 24, epochs=1, learning_rate=1e-2, batch_size=32, flip=False)


@pytest.fixture(scope="module")
def data():
    return make_digit_domains(300)


@pytest.fixture
def features():
    torch.manual_seed(0)
    return torch.randn(200, 3, 6, 5) * torch.rand(200, 3, 1, 1).add(1) + torch.randn(200, 3, 1, 1)


@pytest.mark.parametrize("changes", [{}, {"optimizer": "sgd", "learning_rate": 0.1, "crop": True}])
def test_a_model_learns(data, changes):
    model = train(data, data.rows("train", ["print"]), replace(RECIPE, epochs=14, **changes)).cpu()
    rows = data.rows("val", ["print"])
    assert np.mean(model(as_pixels(data.images[rows])).argmax(dim=1).numpy() == data.labels[rows]) > 0.6


def test_the_seed_and_the_augmentation_decide_the_model(data):
    def weights(**options):
        return train(data, np.arange(129), RECIPE, **options).fc.weight

    state = torch.get_rng_state()
    assert torch.equal(weights(), weights())
    assert not torch.equal(weights(), weights(random_state=1))
    assert not torch.equal(weights(), weights(augmentation="mixstyle"))
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("loss", ["mixup", "focal", "mdca", "mbls"])
def test_a_model_learns_with_a_calibrating_loss_and_is_not_the_plain_one(data, loss):
    rows, recipe = data.rows("train", ["print"]), replace(RECIPE, epochs=14, learning_rate=5e-2)
    images = as_pixels(data.images[rows])
    plain, other = (train(data, rows, recipe, augmentation=name).cpu()(images) for name in ("plain", loss))
    assert np.mean(other.argmax(dim=1).numpy() == data.labels[rows]) > 0.6
    assert not torch.equal(plain, other)


def test_an_unknown_augmentation_is_refused(data):
    with pytest.raises(ValueError, match="focal"):
        train(data, np.arange(64), RECIPE, augmentation="focus")


def test_frozen_layers_keep_their_weights(data):
    short, long = (train(data, np.arange(128), replace(RECIPE, epochs=n, frozen=("layer1",))) for n in (1, 2))
    assert torch.equal(short.layer1[0].weight, long.layer1[0].weight)
    assert not torch.equal(short.layer2[0].weight, long.layer2[0].weight)


def test_dropping_idle_weights_keeps_timms_function():
    models = []
    for build in (
        lambda: build_model("resnet10t", 3, 32, pretrained=False),
        lambda: timm.create_model("resnet10t", num_classes=3),
    ):
        torch.manual_seed(0)
        models.append(build().eval())
        torch.nn.init.ones_(
            models[-1].layer4[0].bn2.weight
        )  # timm starts this branch at zero, which would hide a fault.
    (ours, theirs), images = models, torch.rand(4, 3, 32, 32)
    assert ours.layer4[0].conv2.weight.shape[2:] == (1, 1)
    torch.testing.assert_close(ours(images), theirs((images - ours.pixel_mean) / ours.pixel_std))


def test_about_half_of_a_batch_is_flipped_or_cropped(features):
    flipped = augment(features, replace(RECIPE, flip=True))
    mirrored, kept = ((flipped == other).flatten(1).all(dim=1) for other in (features.flip(3), features))
    assert (mirrored ^ kept).all()
    assert 70 < mirrored.sum() < 130
    assert 70 < (augment(features, replace(RECIPE, crop=True)) == features).flatten(1).all(dim=1).sum() < 130


def test_restyling_is_adaptive_instance_normalisation(features):
    mean, deviation = features.mean((2, 3), True).roll(1, 0), features.std((2, 3), False, True).roll(1, 0)
    expected = torch.nn.functional.instance_norm(features, eps=1e-6) * deviation + mean
    torch.testing.assert_close(restyle(features, style_of(features).roll(1, 0)), expected, atol=1e-4, rtol=0)
    assert restyle(torch.ones(1, 3, 2, 2), style_of(features[:1])).isfinite().all()


def test_mixstyle_stays_among_the_batchs_styles_and_dsu_widens_them(features):
    before, mixed, noisy = (style_of(each)[:, 0] for each in (features, mixstyle(features), dsu(features)))
    assert not torch.allclose(mixed, before, atol=0.1)
    assert ((mixed >= before.amin(0) - 1e-4) & (mixed <= before.amax(0) + 1e-4)).all()
    torch.testing.assert_close((noisy - before).std(0), before.std(0), rtol=0.2, atol=0)


@pytest.mark.parametrize("precision", [torch.float32, torch.bfloat16])
def test_dsu_trains_a_resnet_in_either_precision_and_leaves_no_hook(data, monkeypatch, precision):
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained, **options: create(name, **options))
    monkeypatch.setattr("ocdlib.vision.models.best_precision", lambda device: precision)
    recipe = replace(RECIPE, backbone="test_resnet", batch_size=4)
    plain, noisy = (train(data, np.arange(16), recipe, augmentation=name) for name in ("plain", "dsu"))
    assert noisy.fc.weight.isfinite().all()
    assert not torch.equal(plain.fc.weight, noisy.fc.weight)
    assert not any(layer._forward_hooks for layer in noisy.modules())
    with pytest.raises(ValueError, match=r"small_cnn lacks \['conv1', 'maxpool'\]"):
        train(data, np.arange(16), RECIPE, augmentation="dsu")


class Killed(Exception):
    pass


@pytest.mark.parametrize(
    ("changes", "augmentation"),
    [({"flip": True}, "mixstyle"), ({"optimizer": "sgd", "crop": True}, "plain"), ({}, "mixup")],
)
def test_a_killed_training_goes_on_from_its_last_epoch_to_the_same_model(data, tmp_path, changes, augmentation):
    fit = partial(train, data, np.arange(96), replace(RECIPE, epochs=3, **changes), augmentation=augmentation)
    batches, checkpoint = [], tmp_path / "checkpoint.pt"

    def stop_once_inside_the_second_epoch(done, total):
        batches.append(done)
        if len(batches) == 5:
            raise Killed

    with pytest.raises(Killed):
        fit(checkpoint=checkpoint, on_batch=stop_once_inside_the_second_epoch)
    unbroken = fit().state_dict()
    for _ in ("resumed", "finished before"):
        model = fit(checkpoint=checkpoint, on_batch=stop_once_inside_the_second_epoch)
        torch.testing.assert_close(model.state_dict(), unbroken, rtol=0, atol=0)
    assert batches == [1, 2, 3, 4, 5, 4, 5, 6, 7, 8, 9]


@pytest.mark.parametrize(
    ("cuda", "mps", "expected"), [(True, True, "cuda"), (False, True, "mps"), (False, False, "cpu")]
)
def test_a_gpu_is_chosen_where_torch_offers_one(monkeypatch, cuda, mps, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    assert best_device().type == expected


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="It needs a device that is always full.")
def test_a_checkpoint_that_cannot_be_written_gives_one_message(data, tmp_path, monkeypatch):
    monkeypatch.setattr(training, "atomic_write", lambda path: nullcontext(Path("/dev/full")))
    with pytest.raises(OSError, match=r"Cannot write a checkpoint.*No space left.*OCDLIB_CACHE"):
        train(data, np.arange(32), RECIPE, checkpoint=tmp_path / "checkpoint.pt")
