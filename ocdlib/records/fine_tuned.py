"""The record of a fine-tuned image model: its outputs as compact arrays, and the runs that they hold."""

import numpy as np

from ocdlib.core.outputs import Outputs
from ocdlib.records.run import Run
from ocdlib.records.store import Arrays, Experiment, Record, nest, to_arrays, to_outputs, under

EXPERIMENT = Experiment("images", 1)
# By id, the extras that hold the temperatures which MDTS and CCDG give on all of a network's features.
ALL_FEATURES = {
    "mdts": "all_features/MDTS",
    "ccdg_nn": "all_features/CCDG-NN",
    "ccdg_reg": "all_features/CCDG-Reg",
    "ccdg_ens": "all_features/CCDG-Ens",
}
IN_FLOAT16 = ("logits", "views/", "distances/")


def pack(outputs: Outputs) -> Arrays:
    """Compact arrays by name: float16, and int8 for the features, with a scale for each.

    Squared distances are stored as their roots, because the squares can be too small for float16.
    """
    arrays = to_arrays(outputs) | nest("distances", {name: np.sqrt(rows) for name, rows in outputs.distances.items()})
    if outputs.features is not None:
        scale = np.maximum(abs(outputs.features).max(axis=0), 1e-12) / 127
        arrays |= {"features": (outputs.features / scale).round().astype(np.int8), "feature_scale": scale}
    return {name: array.astype(np.float16) if name.startswith(IN_FLOAT16) else array for name, array in arrays.items()}


def unpack(arrays: Arrays) -> Outputs:
    squares = {name: rows.astype(float) ** 2 for name, rows in under("distances", arrays).items()}
    features = {"features": arrays["features"] * arrays["feature_scale"]} if "features" in arrays else {}
    return to_outputs(arrays | features | nest("distances", squares))


def runs_of(record: Record) -> list[Run]:
    """One run for each target that the record's model was tested on."""
    task = record.parameters
    details = record.header["details"]
    runs = []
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
