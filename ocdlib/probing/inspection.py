"""Try a user's model on its validation data, to find its logits and whatever it changes in itself as it runs."""

from itertools import islice
from typing import Any

import numpy as np
import torch
from scipy.stats import binom
from torch import Tensor, nn

from ocdlib.core.checks import FEWEST_TELLING_ROWS
from ocdlib.probing.batches import Validation
from ocdlib.probing.calls import Call, summary
from ocdlib.probing.frozen import FrozenModel, candidates, on_copies, unwrapped

MAX_BATCHES = 32  # Read to tell several outputs apart.
SIGNIFICANCE = 0.01
AS_GOOD = 0.9  # An auxiliary head may be a little more accurate than the main one, which comes first.


def freeze(module: nn.Module, validation: Validation) -> FrozenModel:
    """The module, ready to give logits and to be left as it was."""
    model = FrozenModel(unwrapped(module))
    _refuse_empty_weights(model.module)
    output, model.learning = _first_run(model, next(iter(validation)))
    parts, n_rows = candidates(output), len(validation.batch_labels[0])
    matrices = [key for key, part in parts.items() if _is_matrix(part) and part.ndim]
    if isinstance(output, Tensor) or "logits" in parts:
        possible = [None if isinstance(output, Tensor) else "logits"]
    elif len(matrices) == 1 and not _has_unit_length(parts[matrices[0]]):
        possible = matrices
    else:
        possible = _told_apart(model, validation, matrices)
    if not possible or (logits := _by_row(parts[possible[0]], n_rows)) is None:
        raise ValueError(
            f"The model must return logits of shape (n, classes), or one sigmoid logit a row. For {n_rows} rows it "
            f"returned {', '.join(map(summary, parts.values())) or 'nothing'}. Wrap it in a module whose forward "
            "returns the logits alone."
        )
    model.output, model.single = possible[0], logits.shape[1] == 1
    return model


def refuse_squashed(logits: np.ndarray) -> None:
    """Logits do not fill the range from 0 to 1 and never leave it, as a sigmoid on each class does."""
    if len(logits) >= FEWEST_TELLING_ROWS and 0 <= logits.min() < 0.1 and 0.9 < logits.max() <= 1:
        raise ValueError(
            "The model's outputs all lie between 0 and 1, so they look like probabilities. Pass the model without its "
            "last softmax or sigmoid."
        )


def _first_run(model: FrozenModel, call: Call) -> tuple[Any, list[str]]:
    """What the model returns, and the buffers that it writes to even in evaluation mode, as observers do."""
    state = model.module.state_dict()
    before = {name: buffer for name, buffer in model.module.named_buffers() if name in state and not buffer.is_meta}
    with torch.inference_mode(False), on_copies(model.module, list(before)):
        copies = {name: (buffer, buffer._version) for name, buffer in model.module.named_buffers() if name in before}
        try:
            output = model.run(call, {})
        except Exception as error:
            raise ValueError(
                f"The model failed on its first batch, when called as model{call}: {type(error).__name__}: {error}\n"
                "Let data yield (inputs, labels), where inputs is what the model takes: a tensor of the right type, a "
                "tuple of its arguments, or a dict of its keyword arguments."
            ) from error
        after = dict(model.module.named_buffers())

    def learns(name: str) -> bool:
        """A running maximum may be written to without changing. torch's fused observers do not count their writes."""
        copy, version = copies[name]
        is_written = after.get(name) is not copy or copy._version != version or not torch.equal(copy, before[name])
        return is_written or name.endswith("observer_enabled")

    layers = tuple(name[: name.rfind(".") + 1] for name in before if learns(name))
    return output, [name for name in before if name.startswith(layers)]


def _told_apart(model: FrozenModel, validation: Validation, keys: list[Any]) -> list[Any]:
    """Those of several outputs that may be the logits, the likeliest first.

    Probabilities and embeddings of length 1 are out. Of the others, the logits predict the labels. In a model that
    has no skill, they must be the only output with as many columns as there are classes.
    """
    seen: dict[Any, list[Any]] = {key: [] for key in keys}
    for call, truth in islice(zip(validation, validation.batch_labels, strict=True), MAX_BATCHES):
        parts = candidates(model.run(call, {}))
        for key in keys:
            seen[key].append(_by_row(parts.get(key), len(truth)))
    labels = np.concatenate(validation.batch_labels[:MAX_BATCHES])
    n_classes = max(2, np.nan_to_num(validation.labels).max() + 1)
    n_right, fitting = {}, []
    for key, batches in seen.items():
        if any(batch is None for batch in batches) or all(map(_is_normalised, batches)):
            continue
        if max(2, *(batch.shape[1] for batch in batches)) == n_classes:
            fitting.append(key)
        guessed = torch.cat([each[:, 0] > 0 if each.shape[1] == 1 else each.argmax(dim=1) for each in batches])
        if _beats_chance(guesses := guessed.cpu().numpy(), labels):
            n_right[key] = np.sum(guesses == labels)
    if not n_right:
        return fitting if len(fitting) == 1 else []
    best = [key for key in n_right if n_right[key] >= AS_GOOD * max(n_right.values())]
    return [key for key in best if key in fitting or not fitting]


def _beats_chance(guesses: np.ndarray, labels: np.ndarray) -> bool:
    chance = sum(np.mean(guesses == label) * np.mean(labels == label) for label in np.unique(labels))
    return binom.sf(np.sum(guesses == labels) - 1, len(labels), chance) < SIGNIFICANCE


def _is_matrix(part: Any) -> bool:
    return isinstance(part, Tensor) and part.is_floating_point() and part.ndim <= 2


def _by_row(part: Any, n_rows: int) -> Tensor | None:
    """An output as (rows, columns), or None if it cannot be logits. A ``squeeze()`` may have taken a lone row."""
    has_rows = _is_matrix(part) and (part.shape[:1] == (n_rows,) or (n_rows == 1 and part.ndim < 2))
    return part.reshape(n_rows, -1) if has_rows else None


def _is_normalised(rows: Tensor) -> bool:
    """Whether these are probabilities, or embeddings of length 1."""
    return bool(rows.min() >= 0 and rows.max() <= 1) or _has_unit_length(rows)


def _has_unit_length(rows: Tensor) -> bool:
    return bool(((rows.float().norm(dim=-1) - 1).abs() < 0.01).all())


def _refuse_empty_weights(module: nn.Module) -> None:
    """An offloaded model has such weights too, but also the hooks that fetch them."""
    has_hooks = any(hasattr(layer, "_hf_hook") or layer._forward_pre_hooks for layer in module.modules())
    if any(weight.is_meta for weight in module.parameters()) and not has_hooks:
        raise ValueError("The model has weights on the device 'meta', which holds no values. Load its weights first.")
