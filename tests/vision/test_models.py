import pytest
import timm
import torch
import transformers
from safetensors.torch import save_file

from ocdlib.vision import models
from ocdlib.vision.models import build_model


@pytest.fixture(scope="module")
def original():
    """A ResNet-18 as `transformers` builds it, in which no two tensors are alike."""
    torch.manual_seed(0)
    config = transformers.ResNetConfig(
        layer_type="basic", depths=[2, 2, 2, 2], hidden_sizes=[64, 128, 256, 512], num_labels=3
    )
    model = transformers.ResNetForImageClassification(config).eval()
    for tensor in model.state_dict().values():
        if tensor.ndim == 1:
            tensor.uniform_(0.5, 1)
    return model


def serve(monkeypatch, files):
    def download(repository, name):
        if repository not in files:
            raise RuntimeError("403 Forbidden\nMany more lines.")
        return files[repository]

    monkeypatch.setattr(models, "hf_hub_download", download)


@pytest.mark.parametrize(
    ("backbone", "served"),
    [("resnet18.tv_in1k", "microsoft/resnet-18"), ("microsoft/resnet-18", "timm/resnet18.tv_in1k")],
)
def test_torchvisions_weights_give_the_originals_logits_from_either_name(
    original, tmp_path, monkeypatch, backbone, served
):
    weights = original.state_dict()
    save_file(weights if "microsoft" in served else models.with_timm_names(weights), tmp_path / "weights")
    serve(monkeypatch, {served: tmp_path / "weights"})
    model, images = build_model(backbone, 3, 64).eval(), torch.rand(2, 3, 64, 64)
    model.fc.load_state_dict(original.classifier[1].state_dict())
    expected = original((images - model.pixel_mean) / model.pixel_std).logits
    torch.testing.assert_close(model(images), expected, rtol=1e-4, atol=0)


def test_weights_that_are_not_served_give_one_line_that_names_the_model(monkeypatch):
    serve(monkeypatch, {})
    with pytest.raises(OSError, match=r"^[^\n]*'microsoft/resnet-18'.*'timm/resnet18.tv_in1k'.*\(403 Forbidden\)$"):
        build_model("resnet18.tv_in1k", 3, 64)
    monkeypatch.setattr(timm, "create_model", lambda name, **options: models.hf_hub_download(name, ""))
    with pytest.raises(OSError, match=r"'resnet50.a1_in1k' could not be loaded"):
        build_model("resnet50.a1_in1k", 3, 64)


@pytest.mark.parametrize("backbone", ["resnet18.a1_in1", "resnt18.a1_in1k"])
def test_a_mistyped_backbone_is_named(backbone):
    with pytest.raises(ValueError, match=f"no model '{backbone}'. Did you mean 'resnet18.a1_in1k'"):
        build_model(backbone, 3, 64)
