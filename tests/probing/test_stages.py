"""Stages and style layers are found from what a model does. All models here have random weights."""

import numpy as np
import pytest
import timm
import torch
import torchvision
from torch import nn

import ocdlib
from ocdlib.probing.probes import make_probe
from ocdlib.vision.models import small_cnn

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

IMAGES = torch.randn(6, 3, 32, 32, generator=torch.Generator().manual_seed(0))
LABELS = torch.arange(6) % 3
RESNET = ["maxpool", "layer1", "layer2", "layer3", "layer4"]


def resnet():
    return timm.create_model("test_resnet", num_classes=3)


def normalised():
    return nn.Sequential(torchvision.transforms.Normalize([0.5] * 3, [0.2] * 3), resnet())


def vit(depth=8):
    return timm.models.VisionTransformer(32, 8, num_classes=3, embed_dim=17 * 2, depth=depth, num_heads=2, qk_norm=True)


def torchvision_vit():
    return torchvision.models.VisionTransformer(32, 8, 4, 2, 8, 8, num_classes=3)


def swin():
    """Its first stage has 8 channels, 8 rows and 8 columns."""
    return torchvision.models.SwinTransformer([4, 4], 8, [2, 1], [1, 2], [2, 2], num_classes=3)


def convnext():
    """Its first stage has 8 channels, 8 rows and 8 columns, and its blocks put the channels last for a while."""
    return timm.models.ConvNeXt(num_classes=3, depths=(1, 1, 1, 1), dims=(8, 12, 16, 20), ls_init_value=1)


def dinov2(depth=4):
    from transformers import Dinov2Config, Dinov2ForImageClassification

    sizes = {"hidden_size": 8, "num_attention_heads": 2, "num_hidden_layers": depth, "image_size": 32, "patch_size": 8}
    return Dinov2ForImageClassification(Dinov2Config(num_labels=3, **sizes))


@pytest.mark.parametrize(
    ("build", "layer", "stages", "channels_last"),
    [
        (resnet, "layer1", RESNET, False),
        (normalised, "1.layer1", [f"1.{name}" for name in RESNET], False),
        (lambda: small_cnn(3), "layer1", RESNET[1:], False),
        (convnext, "stages.0", ["stem", "stages.0", "stages.1", "stages.2", "head.norm"], False),
        (vit, "blocks.1", ["norm_pre", "blocks.1", "blocks.3", "blocks.5", "norm"], True),
        (lambda: vit(1), "norm_pre", ["norm_pre", "norm"], True),
        (swin, "features.1.0", ["features.0", "features.1.0", "features.1.1", "features.2", "permute"], True),
        (torchvision_vit, "encoder.layers.encoder_layer_0", None, True),
        (dinov2, "dinov2.encoder.layer.0", None, True),
    ],
)
def test_stages_are_found_and_a_style_is_over_positions(build, layer, stages, channels_last):
    torch.manual_seed(0)
    model, seen = build().eval(), []
    probe = make_probe(model, IMAGES)
    assert (probe.layer, probe.stages) == (layer, stages or probe.stages)
    assert probe.forks

    with model.get_submodule(layer).register_forward_hook(lambda _, __, output: seen.append(output.detach().clone())):
        model(IMAGES)
    by_channel = (seen[0].movedim(-1, 1) if channels_last else seen[0]).flatten(2)
    expected = torch.stack([by_channel.mean(dim=2), (by_channel.var(dim=2, correction=0) + 1e-6).sqrt()], dim=1)
    np.testing.assert_allclose(probe.describe([IMAGES]).styles[layer], expected, atol=1e-5)


def test_a_restyled_view_of_a_transformer_equals_the_swap_written_out():
    torch.manual_seed(0)
    model = vit(2).eval()
    outputs, _ = ocdlib.vision.probe(
        model, [(IMAGES, LABELS, 0 * LABELS)], layer="blocks.0", fields=["domain_styles", "moved", "features"]
    )

    def swap(_, __, tokens):
        mean, spread = tokens.mean(1, True), (tokens.var(1, False, True) + 1e-6).sqrt()
        return (tokens - mean) / spread * spread.mean(0) + mean.mean(0)

    np.testing.assert_allclose(model.head(torch.tensor(outputs.features)).detach(), outputs.logits, atol=1e-6)
    with model.blocks[0].register_forward_hook(swap):
        np.testing.assert_allclose(outputs.views["domain_styles"][0], model(IMAGES).detach(), atol=1e-5)


@pytest.mark.parametrize("build", [swin, dinov2])
@pytest.mark.parametrize("method", ["shift_aware", "cts"])
def test_transformers_are_calibrated_without_a_layer(build, method):
    torch.manual_seed(0)
    model = build().eval()
    calibrated = ocdlib.calibrate(model, [{"pixel_values": IMAGES, "labels": LABELS}], method=method)
    logits = getattr(output := model(IMAGES + 1), "logits", output)
    assert calibrated.layer == make_probe(model, IMAGES).layer
    assert torch.equal(calibrated(IMAGES + 1).argmax(dim=1), logits.argmax(dim=1))


def test_a_transformer_that_builds_a_mask_when_it_is_traced_exports():
    torch.manual_seed(0)
    calibrated = ocdlib.calibrate(dinov2(depth=1).eval(), [(IMAGES, LABELS)])
    exported = torch.export.export(calibrated, (IMAGES[:2],), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
    assert calibrated._probe.forks
    torch.testing.assert_close(exported.module()(IMAGES + 1), calibrated(IMAGES + 1))


def test_attention_heads_are_no_feature_map():
    with pytest.raises(ValueError, match=r"outside attention.*stages are: norm_pre, blocks\.0, norm\.$"):
        ocdlib.calibrate(vit(2), [(IMAGES, LABELS)], layer="blocks.0.attn.q_norm")


def test_a_model_without_feature_maps_gets_one_temperature():
    model = nn.Sequential(nn.Flatten(), nn.Linear(3 * 32 * 32, 3))
    assert ocdlib.calibrate(model, [(IMAGES, LABELS)]).layer is None
    for method in ("cts", "dac"):
        with pytest.raises(ValueError, match="No layer gives a feature map"):
            ocdlib.calibrate(model, [(IMAGES, LABELS)], method=method, train_data=[IMAGES])
