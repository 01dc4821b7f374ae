"""Turn images into vectors with a frozen encoder."""

import math

import numpy as np
import torch
from tqdm import tqdm

from ocdlib.vision.devices import autocast
from ocdlib.vision.models import any_size_options, taking_size
from ocdlib.vision.pretrained import fetching
from ocdlib.vision.rows import BATCH_SIZE, Rows


def embed_images(images: Rows, encoder: str, device: torch.device) -> np.ndarray:
    """For each image, the class token of the last layer or, in an encoder without one, the pooled output."""
    import transformers  # It takes seconds to load.

    with fetching(encoder):
        processor = transformers.AutoImageProcessor.from_pretrained(encoder)
        model = transformers.AutoModel.from_pretrained(encoder, use_kernels=False).to(device).eval()
    model = getattr(model, "vision_model", model)  # CLIP and its kin hold a text encoder too.
    mean, std = (torch.tensor(values).view(1, 3, 1, 1) for values in (processor.image_mean, processor.image_std))

    pooled = []
    for pixels in tqdm(images, "encoding", math.ceil(len(images.rows) / BATCH_SIZE), unit="batch"):
        with torch.no_grad(), autocast(device), taking_size(encoder, pixels.shape[-1]):
            output = model(pixel_values=((pixels - mean) / std).to(device), **any_size_options(model))
        states = output.last_hidden_state
        has_class_token = states.ndim == 3 and hasattr(model.embeddings, "cls_token")
        vectors = states[:, 0] if has_class_token else output.pooler_output.flatten(1)
        pooled.append(vectors.float().cpu().numpy())
    return np.concatenate(pooled)
