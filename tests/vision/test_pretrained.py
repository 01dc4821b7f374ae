"""A pretrained model gets the inputs that its makers give it. All models here are tiny, with random weights."""

import json

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image
from safetensors.torch import save_file

from ocdlib.training.encoding import embed_images, embed_texts
from ocdlib.vision import devices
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
    monkeypatch.setattr(devices, "best_precision", lambda device: torch.float32)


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
    torch.testing.assert_close(build_model(folder, 3, 16)(as_pixels(BYTES)), model(**inputs).logits)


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
