"""The record of a fine-tuned image model: its outputs as compact arrays, and the runs that they hold."""

from collections.abc import Mapping

import numpy as np

from ocdlib.core.outputs import Outputs
from ocdlib.records.run import Run
from ocdlib.records.store import Record


def pack(outputs: Outputs) -> dict[str, np.ndarray]:
    """Compact arrays by name: float16, and int8 for the features, with a scale for each.

    Squared distances are stored as their roots, because the squares can be too small for float16.
    """
    arrays = {"logits": outputs.logits.astype(np.float16)}
    arrays |= nest("views", {name: view.astype(np.float16) for name, view in outputs.views.items()})
    arrays |= nest("distances", {name: np.sqrt(rows).astype(np.float16) for name, rows in outputs.distances.items()})
    if outputs.domains is not None:
        arrays["domains"] = outputs.domains
    if outputs.features is not None:
        scale = np.maximum(abs(outputs.features).max(axis=0), 1e-12) / 127
        arrays |= {"features": (outputs.features / scale).round().astype(np.int8), "feature_scale": scale}
    return arrays


def unpack(arrays: Mapping[str, np.ndarray]) -> Outputs:
    return Outputs(
        arrays["logits"],
        arrays.get("domains"),
        arrays["features"] * arrays["feature_scale"] if "features" in arrays else None,
        under("views", arrays),
        {name: rows.astype(float) ** 2 for name, rows in under("distances", arrays).items()},
    )


def nest(prefix: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def under(prefix: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name.removeprefix(f"{prefix}/"): array for name, array in arrays.items() if name.startswith(f"{prefix}/")}


def runs_of(record: Record) -> list[Run]:
    """One run for each target that the record's model was tested on."""
    task, details, runs = record.parameters, record.header["details"], []
    for number, target in enumerate(details["targets"]):
        validation, test, extras = (
            under(f"{number}/{part}", record.arrays) for part in ("validation", "test", "extras")
        )
        # Records list images class by class. In that order, a calibrator could tell the labels from the positions.
        order = np.random.default_rng(0).permutation(len(test["labels"]))
        run = Run(
            validation=unpack(validation),
            validation_labels=validation["labels"],
            test=unpack(test)[order],
            test_labels=test["labels"][order],
            benchmark=task["benchmark"],
            target=target,
            seed=task["seed"],
            classes=details["classes"],
            profile=task["profile"],
            augmentation=task["augmentation"],
            source=task.get("source", ""),
            # The views at each layer are of validation images. The other extras are of test images.
            extras={name: array if name.startswith("layers/") else array[order] for name, array in extras.items()},
            header=record.header,
        )
        runs.append(run)
    return runs
