"""A pretrained model gets the inputs that its makers give it. All models here are tiny, with random weights."""

import json
from functools import partial

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image
from safetensors.torch import save_file

from ocdlib.records.benchmarks import recipe
from ocdlib.training.encoding import embed_images, embed_texts
from ocdlib.vision.datasets import ImageBatches, ImageDomains, as_pixels
from ocdlib.vision.models import build_model

TINY = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
VIT = TINY | {"image_size": 16, "patch_size": 4}
BYTES = np.random.default_rng(0).integers(256, size=(3, 16, 16, 3), dtype=np.uint8)
IMAGES = ImageBatches(ImageDomains(BYTES, None, None, None, [], ""), np.arange(3))
CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def in_float32(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr("ocdlib.vision.models.best_precision", lambda device: torch.float32)


def saved(folder, *parts):
    for part in parts:
        part.save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("ViTImageProcessor", {"do_normalize": False}),
        ("ViTImageProcessor", {"do_rescale": False, "image_mean": 120.0, "image_std": 60.0}),
        ("MobileViTImageProcessor", {}),
        ("EfficientNetImageProcessor", {"rescale_offset": True, "rescale_factor": 1 / 127.5}),
    ],
)
def test_an_encoder_and_a_backbone_get_what_their_processor_gives(kind, options, tmp_path):
    processor = getattr(transformers, kind)(**options)
    model = transformers.ViTForImageClassification(transformers.ViTConfig(num_labels=3, **VIT)).eval()
    folder = saved(tmp_path, processor, model)
    inputs = processor([*map(Image.fromarray, BYTES)], do_resize=False, do_center_crop=False, return_tensors="pt")
    tokens = model.vit(**inputs).last_hidden_state[:, 0].detach()
    np.testing.assert_allclose(embed_images(IMAGES, folder, CPU), tokens, atol=1e-4)
    backbone = build_model(folder, 3, 16)
    backbone.model.classifier = model.classifier
    torch.testing.assert_close(backbone(as_pixels(BYTES)), model(**inputs).logits)


def vit(n_labels):
    return transformers.ViTForImageClassification(transformers.ViTConfig(num_labels=n_labels, **VIT))


def resnet(n_labels):
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1], num_labels=n_labels)
    return transformers.ResNetForImageClassification(config)


def poolformer(n_labels):
    """Its last norm lies outside its base model, and is no part of the head."""
    sizes = {"num_encoder_blocks": 1, "hidden_sizes": [4], "depths": [1]}
    return transformers.PoolFormerForImageClassification(transformers.PoolFormerConfig(num_labels=n_labels, **sizes))


def renewed(pretrained, model):
    """The names of the weights that ``model`` has not taken from ``pretrained``."""
    weights = dict(model.named_parameters())
    return {name for name, weight in pretrained.named_parameters() if not torch.equal(weight, weights[name])}


def trained(model):
    for weight in model.parameters():
        torch.nn.init.uniform_(weight)
    return model


@pytest.mark.parametrize("n_labels", [3, 5])
@pytest.mark.parametrize(("build", "head"), [(vit, "classifier"), (resnet, "classifier.1"), (poolformer, "classifier")])
def test_a_checkpoint_gets_a_new_head_and_keeps_all_else(build, head, n_labels, tmp_path):
    checkpoint = trained(build(n_labels))
    backbone = build_model(saved(tmp_path, transformers.ViTImageProcessor(), checkpoint), 3, 16)
    assert renewed(checkpoint, backbone.model) == {f"{head}.weight", f"{head}.bias"}


def test_a_timm_model_gets_a_new_head_for_as_many_classes_as_it_has(tmp_path, monkeypatch):
    checkpoint, create = trained(timm.create_model("test_resnet")), timm.create_model
    save_file(checkpoint.state_dict(), path := tmp_path / "model.safetensors")
    monkeypatch.setattr(timm, "create_model", partial(create, pretrained_cfg_overlay={"file": str(path)}))
    assert renewed(checkpoint, build_model("test_resnet", 1000, 160)) == {"fc.weight", "fc.bias"}


@pytest.mark.parametrize(
    ("folder", "build", "rate"), [("my_vit", vit, 5e-5), ("resnet18", vit, 5e-5), ("vit_rival", resnet, 1e-3)]
)
def test_a_backbone_is_a_folder_of_any_name_and_trains_at_its_own_rate(folder, build, rate, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(folder, transformers.ViTImageProcessor(), checkpoint := build(2))
    assert type(build_model(folder, 3, 16).model) is type(checkpoint)
    assert recipe("mine", f"cpu,backbone={folder}").learning_rate == rate


def test_a_folder_without_a_model_hides_no_timm_model_and_is_otherwise_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("test_resnet", "my_vit"):
        (tmp_path / folder).mkdir()
    assert isinstance(build_model("test_resnet", 3, 16, pretrained=False), timm.models.ResNet)
    with pytest.raises(ValueError, match=r"The folder my_vit has no config\.json"):
        build_model("my_vit", 3, 16)


def test_a_masked_autoencoder_sees_every_patch(tmp_path):
    model = transformers.ViTMAEModel(transformers.ViTMAEConfig(**VIT)).eval()
    folder = saved(tmp_path, transformers.ViTImageProcessor(do_normalize=False), model)
    first, second = (embed_images(IMAGES, folder, CPU) for _ in range(2))
    model.config.mask_ratio = 0.0
    np.testing.assert_array_equal(first, second)
    np.testing.assert_allclose(first, model(as_pixels(BYTES)).last_hidden_state[:, 0].detach(), atol=1e-5)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_checkpoint_of_16_bits_is_trained_in_32(dtype, tmp_path):
    model = transformers.ViTModel(transformers.ViTConfig(**VIT)).to(dtype)
    backbone = build_model(saved(tmp_path, transformers.ViTImageProcessor(), model), 3, 16)
    assert {weight.dtype for weight in backbone.parameters()} == {torch.float32}


@pytest.mark.parametrize("prefix", ["timm/", "hf-hub:timm/"])
def test_a_timm_backbone_may_have_its_name_on_the_hub(prefix):
    assert isinstance(build_model(f"{prefix}test_resnet.r160_in1k", 3, 16, pretrained=False), timm.models.ResNet)


def test_a_timm_model_is_an_encoder(tmp_path):
    model = timm.create_model("test_resnet").eval()
    config = {"architecture": "test_resnet", "num_classes": 1000, "pretrained_cfg": model.pretrained_cfg}
    (tmp_path / "config.json").write_text(json.dumps(config))
    save_file(model.state_dict(), tmp_path / "model.safetensors")
    mean, std = (torch.tensor(model.pretrained_cfg[name]).view(3, 1, 1) for name in ("mean", "std"))
    expected = model.forward_features((as_pixels(BYTES) - mean) / std).mean(dim=(2, 3))
    np.testing.assert_allclose(embed_images(IMAGES, str(tmp_path), CPU), expected.detach(), atol=1e-5)


def tokenizer():
    """Like GPT-2's, it has no token for padding."""
    letters = {letter: number for number, letter in enumerate(["<|endoftext|>", *"abc"])}
    return transformers.GPT2Tokenizer(letters, [], padding_side="left")


def t5(kind):
    return kind(transformers.T5Config(vocab_size=4, d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=2))


def gpt2():
    return transformers.GPT2Model(transformers.GPT2Config(vocab_size=4, n_positions=8, n_embd=8, n_layer=1, n_head=2))


@pytest.mark.parametrize("build", [gpt2, lambda: t5(transformers.T5Model), lambda: t5(transformers.T5EncoderModel)])
def test_t5_and_gpt2_give_each_text_its_own_mean_state(build, tmp_path):
    model, texts = build().eval(), ["abcab", "c", "ba"]
    encoder = getattr(model, "encoder", model)
    alone = [encoder(**tokenizer()(text, return_tensors="pt")).last_hidden_state[0].mean(0).detach() for text in texts]
    np.testing.assert_allclose(embed_texts(texts, saved(tmp_path, tokenizer(), model), 8, CPU), alone, atol=1e-5)


def test_a_model_that_cannot_do_the_job_is_named_in_one_line(tmp_path):
    folder = saved(tmp_path, tokenizer(), gpt2())
    with pytest.raises(ValueError, match=r"^[^\n]*cannot take texts of up to 20 tokens[^\n]*$"):
        embed_texts(["abc" * 9], folder, 20, CPU)
    with pytest.raises(OSError, match=r"^[^\n]*could not be loaded as an encoder of images[^\n]*$"):
        embed_images(IMAGES, folder, CPU)
