"""Pass a benchmark through a frozen encoder once, and record the vectors. A table's features are its vectors."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from inspect import signature
from pathlib import Path
from textwrap import shorten
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from tqdm import tqdm

from ocdlib.reading.tables import MAX_DOMAINS
from ocdlib.records import benchmarks, frozen
from ocdlib.records.benchmarks import FrozenRecipe
from ocdlib.records.catalogue import check_training_data
from ocdlib.records.store import Parameters, Record, Result
from ocdlib.tabular.real import Columns
from ocdlib.training.data import TableInputs, holds_images, load_table, overview
from ocdlib.vision.datasets import BATCH_SIZE, ImageBatches, ImageDomains, load_images
from ocdlib.vision.models import (
    any_size_options,
    autocast,
    best_device,
    describe_device,
    fetching,
    load_processor,
    load_weights,
    taking,
)

# The encoder and its size for each kind of input. MiniLM was trained on texts of at most 128 tokens.
DEFAULTS = {
    "images": ("facebook/dinov2-small", 112),
    "text": ("sentence-transformers/all-MiniLM-L6-v2", 128),
    "features": ("", 0),
}
MAX_CLASSES = 1000
TEXT_BATCH_SIZE = 32
MIN_ROWS = 10
MIN_ROWS_OF_A_CLASS = 3  # A fifth of fewer rounds to no validation row.


def encode_benchmark(name: str, path: Path, profile: str, columns: Columns, redo: bool) -> Record:
    """The record of a benchmark's images, texts or features, which is made unless it is there."""
    recipe = benchmarks.frozen_recipe(name, profile)
    data: ImageDomains | TableInputs
    if holds_images(name, path):
        kind = "images"
        data = load_images(path, _with_defaults(recipe, kind).size)
    else:
        data = load_table(name, path, columns)
        kind = "text" if isinstance(data.inputs, list) else "features"
    recipe = _with_defaults(recipe, kind)
    rows = sample(data.domains, recipe.rows)
    _check_sample(data.domains[rows], data.labels[rows], data.classes)
    groups = {} if data.groups is None else {"groups": _checked_groups(data, data.groups, rows)}
    print(overview(name, "images" if kind == "images" else "rows", data.domains, data.labels, data.classes))
    if isinstance(data, TableInputs):
        print(f"{kind.capitalize()} from: {shorten(', '.join(data.columns), 200)}")
    if len(rows) < len(data.labels):
        print(f"The record keeps a sample of {len(rows):,}. For all, pass --profile frozen,rows={len(data.labels)}")

    def compute(_: Parameters) -> Result:
        arrays = _vectors(data, rows, recipe) | groups
        arrays |= {"labels": data.labels[rows].astype(np.int16), "domains": data.domains[rows]}
        details = {
            "input": kind,
            "encoder": recipe.encoder,
            "size": recipe.size,
            "classes": data.classes,
            "domains": np.unique(data.domains).tolist(),
            "n_examples": len(data.labels),
        }
        return Result(arrays, data.fingerprint, details | (describe_device(best_device()) if recipe.encoder else {}))

    task = frozen.task(name, profile)
    check = partial(check_training_data, frozen.EXPERIMENT, name, task["profile"], data.fingerprint, redo)
    return frozen.EXPERIMENT.run(compute, [task], workers=1, redo=redo, check=check)[0]


def sample(domains: np.ndarray, n_rows: int) -> np.ndarray:
    """At most ``n_rows`` rows in a seeded order. Small domains give all theirs, and the rest give equally many."""
    order = np.random.default_rng(0).permutation(len(domains))
    place_in_domain = pd.Series(order).groupby(domains[order]).cumcount().to_numpy()
    return order[np.sort(np.argsort(place_in_domain, kind="stable")[:n_rows])]


def _with_defaults(recipe: FrozenRecipe, kind: str) -> FrozenRecipe:
    if kind == "features" and (recipe.encoder or recipe.size):
        raise ValueError("A table of features takes no encoder or size. If it holds texts, name theirs with --text.")
    encoder, size = DEFAULTS[kind]
    return replace(recipe, encoder=recipe.encoder or encoder, size=recipe.size or size)


def _vectors(data: ImageDomains | TableInputs, rows: np.ndarray, recipe: FrozenRecipe) -> dict[str, np.ndarray]:
    if isinstance(data, ImageDomains):
        vectors = embed_images(ImageBatches(data, rows), recipe.encoder, best_device())
    elif isinstance(data.inputs, list):
        vectors = embed_texts([data.inputs[row] for row in rows], recipe.encoder, recipe.size, best_device())
    else:
        return frozen.pack_features(data.inputs[rows])
    if not np.isfinite(vectors).all():
        raise ValueError(f"The encoder {recipe.encoder!r} gave values that are not finite.")
    return frozen.pack_embeddings(vectors)


def _checked_groups(data: ImageDomains | TableInputs, groups: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The sample's groups as numbers that say nothing about anybody. Every domain must have enough to split."""
    numbers = pd.Series(pd.factorize(groups[rows])[0], dtype=np.int32)
    in_largest_class = numbers.groupby([data.domains[rows], data.labels[rows]]).nunique().groupby(level=0).max()
    if in_largest_class.min() < MIN_ROWS_OF_A_CLASS:
        hint = " An image's group is the start of its file's name, up to __." if isinstance(data, ImageDomains) else ""
        raise ValueError(
            f"The domain {in_largest_class.idxmin()!r} has too few groups to train on some and validate on others: "
            f"it needs {MIN_ROWS_OF_A_CLASS} with rows of one class.{hint}"
        )
    return numbers.to_numpy()


def _check_sample(domains: np.ndarray, labels: np.ndarray, classes: list[str]) -> None:
    """Refuse a sample on which some domain could not be left out."""
    n_domains = len(np.unique(domains))
    if not 2 <= n_domains <= MAX_DOMAINS or not 2 <= len(classes) <= MAX_CLASSES:
        raise ValueError(
            f"The data has {n_domains} domains and {len(classes)} classes, but needs 2 to {MAX_DOMAINS} domains "
            f"and 2 to {MAX_CLASSES:,} classes."
        )
    counts = pd.crosstab(labels, domains).reindex(range(len(classes)), fill_value=0).set_axis(classes)
    for domain, by_class in counts.items():
        if by_class.sum() < MIN_ROWS or by_class.max() < MIN_ROWS_OF_A_CLASS:
            raise ValueError(
                f"The domain {domain!r} has {by_class.sum()} examples in the record, but needs {MIN_ROWS} or more, "
                f"and {MIN_ROWS_OF_A_CLASS} of one class."
            )
    for label, n_holding in (counts > 0).sum(axis=1).items():
        if n_holding < 2:
            raise ValueError(
                f"The class {label!r} is in fewer than two domains of the record, so some head could never learn it. "
                "Remove or merge it. If a sample missed it, keep more rows: --profile frozen,rows=N"
            )


def embed_images(images: ImageBatches, encoder: str, device: torch.device) -> np.ndarray:
    """For each image, the class token of the last layer, or else the pooled output, or else the mean over positions."""
    import transformers  # It takes seconds to load.

    with fetching(encoder, "an encoder of images"):
        process = load_processor(encoder)
        model = load_weights(transformers.AutoModel, encoder).to(device).eval()
    model = getattr(model, "vision_model", model)  # CLIP and its kin hold a text encoder too.

    vectors = []
    for pixels in tqdm(images, "encoding", math.ceil(len(images.rows) / BATCH_SIZE), unit="batch"):
        with torch.no_grad(), autocast(device), taking(encoder, f"images of {pixels.shape[-1]} pixels"):
            vectors.append(_pooled(model, process(pixels).to(device)).float().cpu().numpy())
    return np.concatenate(vectors)


def _pooled(model: Any, inputs: Tensor) -> Tensor:
    options: dict[str, Any] = any_size_options(model)
    if "noise" in signature(model.forward).parameters:  # A masked autoencoder would hide and shuffle patches by it.
        model.config.mask_ratio = 0.0
        n_patches = (inputs.shape[-1] // model.config.patch_size) ** 2
        options["noise"] = torch.arange(n_patches, device=inputs.device).expand(len(inputs), -1)
    output = model(pixel_values=inputs, **options)
    states = output.last_hidden_state
    if states.ndim == 3 and hasattr(getattr(model, "embeddings", None), "cls_token"):
        return states[:, 0]
    if output.get("pooler_output") is not None:
        return output.pooler_output.flatten(1)
    return states.mean(dim=1 if states.ndim == 3 else (2, 3))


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
    for start in tqdm(range(0, len(texts), TEXT_BATCH_SIZE), "encoding", unit="batch"):
        batch = [texts[row] for row in by_length[start : start + TEXT_BATCH_SIZE]]
        with torch.no_grad(), autocast(device), taking(encoder, f"texts of up to {max_tokens} tokens"):
            tokens = tokenizer(batch, return_tensors="pt", **options).to(device)
            states = model(**tokens).last_hidden_state
        is_token = tokens["attention_mask"].unsqueeze(2)
        means.append(((states * is_token).sum(dim=1) / is_token.sum(dim=1)).float().cpu().numpy())
    return np.concatenate(means)[np.argsort(by_length)]
