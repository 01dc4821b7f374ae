"""The record of the profile ``frozen``, and its runs: for each domain, a scikit-learn head fitted on the others.

The record holds a vector for each example of a sample, with its label and its domain. The heads' logits are a record
too, so each head is fitted once, and the shipped ones are the same on every machine.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from sklearn.impute import SimpleImputer

from ocdlib.core.files import digest
from ocdlib.core.outputs import Outputs
from ocdlib.records.benchmarks import frozen_recipe
from ocdlib.records.heads import tune, unfitted
from ocdlib.records.run import VALIDATION_SHARE, Run, Training, hold_out
from ocdlib.records.store import Experiment, Parameters, Record, Result

EXPERIMENT = Experiment("frozen", 1)
HEAD_EXPERIMENT = Experiment("heads", 1)
ROUNDING_SHARE = 1e-3  # Of a column's range: the most by which float32 may move a value.


def without_head(profile: str) -> str:
    """A profile without its head, because one record serves every head."""
    return ",".join(setting for setting in profile.split(",") if not setting.startswith("head="))


def task(name: str, profile: str) -> Parameters:
    return {"benchmark": name, "profile": without_head(profile)}


def pack_embeddings(embeddings: np.ndarray) -> dict[str, np.ndarray]:
    """As int8, with a scale for each row, so that no example's rounding depends on another example."""
    scale = np.maximum(abs(embeddings).max(axis=1, keepdims=True), 1e-12) / 127
    return {"features": (embeddings / scale).round().astype(np.int8), "scale": scale.astype(np.float32)}


def pack_features(features: np.ndarray) -> dict[str, np.ndarray]:
    """As float32, unless that would blur a column, such as one of large numbers that lie close together."""
    rounded = features.astype(np.float32)
    ranges = np.fmax.reduce(features) - np.fmin.reduce(features)  # These two skip missing values.
    is_blurred = (abs(rounded - features) > ROUNDING_SHARE * ranges) & (ranges > 0)
    return {"features": np.asfortranarray(features if is_blurred.any() else rounded)}  # Columns compress better.


def unpack(arrays: dict[str, np.ndarray]) -> np.ndarray:
    """The vectors that either way of packing stored."""
    return arrays["features"] * arrays["scale"] if "scale" in arrays else np.ascontiguousarray(arrays["features"])


@dataclass(frozen=True)
class _Split:
    """The rows of a record as one run uses them. The last three fields are masks."""

    target: str
    features: np.ndarray | None  # A shipped record lacks them if its data's terms do not let us pass them on.
    training: np.ndarray
    validation: np.ndarray
    test: np.ndarray

    def outputs(self, logits: np.ndarray, domains: np.ndarray, rows: np.ndarray) -> Outputs:
        return Outputs(logits, domains[rows], None if self.features is None else self.features[rows])


def copy_numbers(arrays: dict[str, np.ndarray]) -> np.ndarray:
    """A number for each row of an encoder's record, which the copies of an image or a text share."""
    if "copies" in arrays:  # The record was shipped without its vectors.
        return arrays["copies"]
    return pd.Series([row.tobytes() for row in arrays["features"]]).factorize()[0]


def runs_of(record: Record, profile: str, seeds: Sequence[int] = (0,)) -> list[Run]:
    """One run for each seed and target. Whatever is fitted for a run sees only its source domains' training rows."""
    name = record.parameters["benchmark"]
    labels = record.arrays["labels"].astype(int)
    domains = record.arrays["domains"]
    recipe = frozen_recipe(name, profile)
    shared = {"benchmark": name, "head": recipe.head, "record": digest(record.header)[:12]}
    tasks = [shared | {"seed": seed} for seed in seeds]
    runs = []
    for seed, heads in zip(seeds, HEAD_EXPERIMENT.run(partial(_fit_heads, record), tasks, workers=1), strict=True):
        for number, split in enumerate(_splits(record, seed)):
            training = None
            if split.features is not None:
                rows = split.training
                tuned = heads.header["details"].get(split.target, {})
                estimator = unfitted(recipe.head, tuned)
                training = Training(estimator, split.features[rows], labels[rows], domains[rows])
            run = Run(
                validation=split.outputs(heads.arrays[f"{number}/validation"], domains, split.validation),
                validation_labels=labels[split.validation],
                test=split.outputs(heads.arrays[f"{number}/test"], domains, split.test),
                test_labels=labels[split.test],
                benchmark=name,
                target=split.target,
                seed=seed,
                classes=record.header["details"]["classes"],
                profile=profile,
                training=training,
                header=record.header,
            )
            runs.append(run)
    return runs


def _fit_heads(record: Record, task: Parameters) -> Result:
    """The details hold each target's tuned parameters. The validation rows have no part in choosing them."""
    arrays, tuned = {}, {}
    labels, domains = record.arrays["labels"], record.arrays["domains"]
    groups = _identities(record)
    ranks = np.random.default_rng([task["seed"], 1]).permutation(groups.max() + 1)[groups]
    for number, split in enumerate(_splits(record, task["seed"])):
        if split.features is None:
            raise ValueError(
                f"The terms of {task['benchmark']} let us ship only logits, so no {task['head']} head can be fitted "
                f"for seed {task['seed']}. Record your own copy: ocdlib train {task['benchmark']} --data PATH "
                "--profile frozen --redo"
            )
        rows = split.training
        is_held_out = hold_out(domains[rows], labels[rows], ranks[rows])
        tuned[split.target] = tune(task["head"], split.features[rows], labels[rows], is_held_out)
        head = unfitted(task["head"], tuned[split.target]).fit(split.features[rows], labels[rows])
        for part, rows in {"validation": split.validation, "test": split.test}.items():
            arrays[f"{number}/{part}"] = _packed(head.decision_function(split.features[rows]))
    return Result(arrays, record.header["fingerprint"], tuned)


def _packed(scores: np.ndarray) -> np.ndarray:
    """Logits in float16. Each row's largest is moved to 0, so that the classes that matter keep their precision."""
    logits = scores if scores.ndim == 2 else np.column_stack([np.zeros_like(scores), scores])
    return np.maximum(logits - logits.max(axis=1, keepdims=True), np.finfo(np.float16).min).astype(np.float16)


def _splits(record: Record, seed: int) -> list[_Split]:
    """One for each target. A missing value becomes the median of the training rows."""
    features = unpack(record.arrays) if "features" in record.arrays else None
    is_held_out = _hold_out(record, seed)
    splits = []
    imputer = SimpleImputer(strategy="median", keep_empty_features=True)
    for target in record.header["details"]["domains"]:
        test = record.arrays["domains"] == target
        training = ~test & ~is_held_out
        validation = ~test & is_held_out
        filled = features
        if features is not None and np.isnan(features).any():
            filled = imputer.fit(features[training]).transform(features)
        splits.append(_Split(target, filled, training, validation, test))
    return splits


def _identities(record: Record) -> np.ndarray:
    """A number for each row, which the rows that must stay on one side of a split share."""
    if "groups" in record.arrays:
        return record.arrays["groups"]
    has_encoder = record.header["details"]["encoder"]
    return copy_numbers(record.arrays) if has_encoder else np.arange(len(record.arrays["labels"]))


def _hold_out(record: Record, seed: int) -> np.ndarray:
    """Which rows are validation rows when their domain is a source: a fifth of each domain and class.

    A group stays on one side, and so do copies of an image or a text. Equal rows of a table may be different examples.
    """
    arrays = record.arrays
    labels = record.arrays["labels"]
    domains = record.arrays["domains"]
    if "groups" in arrays:  # These have the copies in them.
        ranks = np.random.default_rng(seed).permutation(arrays["groups"].max() + 1)
        return hold_out(domains, labels, ranks[arrays["groups"]])
    examples = pd.DataFrame({"domain": domains, "label": labels, "identity": _identities(record)})
    is_held_out = np.zeros(len(examples), bool)
    for (domain, _), cell in examples.groupby(["domain", "label"])["identity"]:
        rng = np.random.default_rng([seed, int(digest(domain)[:8], 16)])  # No domain's split depends on another's.
        numbers, distinct = cell.factorize()
        is_held_out[cell.index] = rng.permutation(len(distinct))[numbers] < round(VALIDATION_SHARE * len(distinct))
    return is_held_out
