"""`Outputs` as the flat arrays of a record, whose names are paths such as ``0/test/views/noise``."""

from collections.abc import Mapping

import numpy as np

from ocdlib.core.outputs import Outputs

Arrays = dict[str, np.ndarray]


def nest(prefix: str, arrays: Mapping[str, np.ndarray]) -> Arrays:
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def under(prefix: str, arrays: Mapping[str, np.ndarray]) -> Arrays:
    return {name.removeprefix(f"{prefix}/"): array for name, array in arrays.items() if name.startswith(f"{prefix}/")}


def to_arrays(outputs: Outputs) -> Arrays:
    fields = {"logits": outputs.logits, "domains": outputs.domains, "features": outputs.features}
    fields["floor"] = np.array(outputs.floor) if outputs.floor else None
    arrays = {name: array for name, array in fields.items() if array is not None}
    return arrays | nest("views", outputs.views) | nest("distances", outputs.distances)


def to_outputs(arrays: Mapping[str, np.ndarray]) -> Outputs:
    views, distances = under("views", arrays), under("distances", arrays)
    outputs = Outputs(arrays["logits"], arrays.get("domains"), arrays.get("features"), views, distances)
    if "floor" in arrays:
        outputs.floor = float(arrays["floor"])
    return outputs
