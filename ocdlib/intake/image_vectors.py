"""Turn images into vectors with a frozen encoder."""

import math
from inspect import signature
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from ocdlib.vision.devices import autocast
from ocdlib.vision.pretrained import any_size_options, fetching, load_processor, load_weights, taking
from ocdlib.vision.rows import BATCH_SIZE, Rows


def embed_images(images: Rows, encoder: str, device: torch.device) -> np.ndarray:
    """For each image, the class token of the last layer, or else the pooled output, or else the mean over positions."""
    import transformers  # It takes seconds to load.

    with fetching(encoder, "an encoder of images"):
        process, model = load_processor(encoder), load_weights(transformers.AutoModel, encoder).to(device).eval()
    model = getattr(model, "vision_model", model)  # CLIP and its kin hold a text encoder too.

    vectors = []
    for pixels in tqdm(images, "encoding", math.ceil(len(images.rows) / BATCH_SIZE), unit="batch"):
        with torch.no_grad(), autocast(device), taking(encoder, f"images of {pixels.shape[-1]} pixels"):
            vectors.append(_pooled(model, process(pixels).to(device)).float().cpu().numpy())
    return np.concatenate(vectors)


def _pooled(model: Any, inputs: Tensor) -> Tensor:
    options: dict[str, Any] = any_size_options(model)
    if "noise" in signature(model.forward).parameters:  # A masked autoencoder would hide and shuffle patches by it.
        model.config.mask_ratio, n_patches = 0.0, (inputs.shape[-1] // model.config.patch_size) ** 2
        options["noise"] = torch.arange(n_patches, device=inputs.device).expand(len(inputs), -1)
    output = model(pixel_values=inputs, **options)
    states = output.last_hidden_state
    if states.ndim == 3 and hasattr(getattr(model, "embeddings", None), "cls_token"):
        return states[:, 0]
    if output.get("pooler_output") is not None:
        return output.pooler_output.flatten(1)
    return states.mean(dim=1 if states.ndim == 3 else (2, 3))
