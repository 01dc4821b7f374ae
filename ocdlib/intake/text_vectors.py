"""Turn texts into vectors with a frozen sentence encoder."""

from collections.abc import Sequence

import numpy as np
import torch
from tqdm import tqdm

from ocdlib.vision.devices import autocast
from ocdlib.vision.pretrained import fetching, load_weights, taking

BATCH_SIZE = 32


def embed_texts(texts: Sequence[str], encoder: str, max_tokens: int, device: torch.device) -> np.ndarray:
    """For each text, the mean of the last layer over its first ``max_tokens`` tokens."""
    import transformers  # It takes seconds to load.

    with fetching(encoder, "an encoder of texts"):
        # On the left, padding would move a text to other positions.
        tokenizer = transformers.AutoTokenizer.from_pretrained(encoder, padding_side="right")
        model = load_weights(transformers.AutoModel, encoder)
    model = getattr(model, "text_model", model)  # CLIP and its kin hold an image encoder too.
    if hasattr(model, "encoder") and hasattr(model, "decoder"):  # As T5 and BART have.
        model = model.encoder
    model.to(device).eval()
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token  # GPT-2 has none. Any will do, as it is masked.
    if max_tokens > tokenizer.model_max_length:
        raise ValueError(f"{encoder} reads at most {tokenizer.model_max_length} tokens. Give that or less as size.")

    options = {"padding": True, "truncation": True, "max_length": max_tokens, "return_attention_mask": True}
    by_length = np.argsort([len(text) for text in texts], kind="stable")  # Texts of like length need little padding.
    means = []
    for start in tqdm(range(0, len(texts), BATCH_SIZE), "encoding", unit="batch"):
        batch = [texts[row] for row in by_length[start : start + BATCH_SIZE]]
        with torch.no_grad(), autocast(device), taking(encoder, f"texts of up to {max_tokens} tokens"):
            tokens = tokenizer(batch, return_tensors="pt", **options).to(device)
            states = model(**tokens).last_hidden_state
        is_token = tokens["attention_mask"].unsqueeze(2)
        means.append(((states * is_token).sum(dim=1) / is_token.sum(dim=1)).float().cpu().numpy())
    return np.concatenate(means)[np.argsort(by_length)]
