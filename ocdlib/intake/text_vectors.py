"""Turn texts into vectors with a frozen sentence encoder."""

from collections.abc import Sequence

import numpy as np
import torch
from tqdm import tqdm

from ocdlib.vision.devices import autocast
from ocdlib.vision.pretrained import fetching

BATCH_SIZE = 32


def embed_texts(texts: Sequence[str], encoder: str, max_tokens: int, device: torch.device) -> np.ndarray:
    """For each text, the mean of the last layer over its first ``max_tokens`` tokens."""
    import transformers  # It takes seconds to load.

    with fetching(encoder):
        tokenizer = transformers.AutoTokenizer.from_pretrained(encoder)
        model = transformers.AutoModel.from_pretrained(encoder, use_kernels=False).to(device).eval()
    if max_tokens > tokenizer.model_max_length:
        raise ValueError(f"{encoder} reads at most {tokenizer.model_max_length} tokens. Give that or less as size.")

    by_length = np.argsort([len(text) for text in texts], kind="stable")  # Texts of like length need little padding.
    means = []
    for start in tqdm(range(0, len(texts), BATCH_SIZE), "encoding", unit="batch"):
        batch = [texts[row] for row in by_length[start : start + BATCH_SIZE]]
        tokens = tokenizer(batch, padding=True, truncation=True, max_length=max_tokens, return_tensors="pt").to(device)
        with torch.no_grad(), autocast(device):
            states = model(**tokens).last_hidden_state
        is_token = tokens["attention_mask"].unsqueeze(2)
        means.append(((states * is_token).sum(dim=1) / is_token.sum(dim=1)).float().cpu().numpy())
    return np.concatenate(means)[np.argsort(by_length)]
