"""A model and its calibration as one torch module."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from inspect import Signature
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from ocdlib.calibrators.base import Calibrator, check_columns, overrides
from ocdlib.calibrators.steps import Steps
from ocdlib.core.checks import as_labels
from ocdlib.core.outputs import FIELDS, Outputs
from ocdlib.probing.batches import Validation, forward_parameters, read_batches, refuse_weighted_sampler
from ocdlib.probing.buffers import (
    Calibration,
    fingerprint,
    from_buffers,
    has_fingerprint,
    probe_settings,
    restored_probe,
)
from ocdlib.probing.frozen import Call, drop_caches, unwrapped
from ocdlib.probing.logits import OF_THE_MODEL, Logits, is_from_transformers
from ocdlib.probing.perturbations import to_numpy
from ocdlib.probing.probes import BatchMeasurement, Probe, neighbour_distances, to_double
from ocdlib.probing.rows import labelled_batches, unlabelled_batches

Fields = Mapping[str, Tensor]  # The logits, and the features, views and distances that the method needs.


class CalibratedModel(Steps, nn.Module):
    """What `calibrate` returns for a torch module: one that is called as your model is, and returns calibrated logits.

    It runs ``model`` in evaluation mode and without gradients, whatever mode either is in. The result is one tensor
    of shape (n_samples, n_classes) or, for a sigmoid logit, of the shape that the model gave. It has at least 32 bits.
    For a model of `transformers` it also has ``.logits``, and the module works in ``transformers.pipeline``. That
    logs once that it does not know this class, which does no harm.

    `settle`, `learn`, `predict_proba` and `predict` take inputs or batches, in the forms that `calibrate` does. Take
    the first two steps before you compile or export the module.

    A method that reads features, as the pool does, gets the input of the layer that gives the logits, or else of the
    last linear layer. If there is none, or the layers cannot be read, as in TorchScript, the pool does without. Threads
    take turns at a calibration that reads features or views, so serve it from processes, or from an exported file.

    The calibration is held in buffers. So it follows ``.to()``, ``state_dict``, ``torch.compile``, ``torch.export``
    and ``torch.onnx.export``, and an exported file runs without ocdlib. The exception is a calibrator whose
    ``is_exportable`` is false, such as a map, matrix scaling, or one of your own that has more than one temperature:
    it runs in NumPy, and exporting it raises an error.
    `ocdlib.save` writes the calibration alone, and ``ocdlib.load(path, model)`` puts it on the model again.
    With the pool, each of these files holds features of validation rows and of new ones, so treat it like that data.

    Attributes
    ----------
    model : torch.nn.Module
        Your model itself, not a copy, without any ``DataParallel`` or ``torch.compile`` around it.
    method : str
        The id that `calibrate` took, or the name of the calibrator's class.
    layer : str or None
        Where styles are swapped, if they are.
    flip : bool or None
        Whether a view mirrors images, or shifts them.
    stages : list of str
        The layers that the calibration reads.
    calibrator : Calibrator
        The fitted calibrator. Its ``classes_``, ``accuracy_``, ``changed_``, ``threshold``, ``certificate``,
        ``expected_threshold`` and ``expected_precision`` are this module's too: see `AutoCalibrator`.
    """

    def __init__(self, probe: Probe, calibrator: Calibrator, method: str) -> None:
        super().__init__()
        self.model = probe.model.module
        self.training = False
        self._adopt(probe, calibrator, method)
        self.register_state_dict_pre_hook(_follow_calibrator)
        self.register_load_state_dict_pre_hook(_load_calibration)

    @property
    def forward(self) -> Callable[..., Tensor]:  # type: ignore[override]
        """It shows the model's signature, by which `torch.export` matches ``dynamic_shapes`` to the arguments."""
        if torch.compiler.is_dynamo_compiling():
            return self._forward
        _follow_calibrator(self)
        forward: Any = partial(self._forward)
        forward.__signature__ = Signature(forward_parameters(self.model))
        return forward

    def __getattr__(self, name: str) -> Any:
        return getattr(self.model, name) if name in OF_THE_MODEL else super().__getattr__(name)

    def extra_repr(self) -> str:
        return f"method={self.method!r}, layer={self.layer!r}"

    def _forward(self, *args: Any, **kwargs: Any) -> Tensor:
        call = Call(args, kwargs)
        probe = self._live_probe()
        if self._fields:
            measured = probe.read(call, self._fields)
            scores = measured.scores
            fields = _fields_of(probe, measured)
        else:  # No layer is read, so the model runs at its own speed.
            scores = probe.model.scores(call)
            fields = {"logits": probe.model.columns(scores)}
        if self.calibrator.is_exportable:
            scaled = _in_torch(self.calibrator, self.calibration.learned(), fields)
        else:
            scaled = torch.compiler.disable(_in_numpy)(self.calibrator, fields)
        scaled = scaled[:, : scores.shape[-1]] if probe.model.n_options else scaled
        scaled = (scaled[:, 1] - scaled[:, 0]).reshape(scores.shape) if probe.model.single else scaled
        scaled = scaled.to(torch.promote_types(scores.dtype, torch.float32)).to(scores.device)
        scaled = scaled.to(call.tensors[0].device) if call.tensors else scaled
        is_exported = torch.compiler.is_exporting() or torch.jit.is_tracing()
        return scaled.as_subclass(Logits) if is_from_transformers(self.model) and not is_exported else scaled

    def _outputs(self, X: Any) -> Outputs:
        refuse_weighted_sampler(X, "unlabelled")
        batches = read_batches(self.model, unlabelled_batches(self.model, X), "X")
        return self._live_probe().measure((batch.call for batch in batches), self.calibrator.needs(fitting=False))

    def _labelled(self, X: Any, y: Any) -> tuple[Outputs, Any]:
        with Validation(self.model, labelled_batches(self.model, X if y is None else (X, y))) as labelled:
            outputs = self._live_probe().measure(labelled, self.calibrator.needs(fitting=False))
        return outputs, self.classes_[as_labels(labelled.labels, outputs.shape)]

    def _live_probe(self) -> Probe:
        """With the model and the buffers as they are at this moment, wherever they have been moved or replaced."""
        model = replace(self._probe.model, module=self.model)
        return replace(self._probe, model=model, styles=self.calibration.styles(), banks=self.calibration.banks())

    def _adopt(self, probe: Probe, calibrator: Calibrator, method: str) -> None:
        self.calibrator = calibrator
        self.method = method
        self.layer = probe.layer
        self.flip = probe.flip
        self.stages = probe.stages
        self.calibration = Calibration(probe, calibrator, method)
        self._probe = replace(probe, styles={}, banks={})
        self._fields = sorted(calibrator.needs(fitting=False))
        if calibrator.is_exportable and calibrator.is_temperature and not self._fields:  # Any number of options fits.
            self._probe.model = replace(probe.model, n_options=0)

    def _state(self) -> dict[str, Any]:
        probe = probe_settings(self._probe)
        probe["styles"] = {name: to_numpy(styles) for name, styles in self.calibration.styles().items()}
        probe["banks"] = {name: list(map(to_numpy, bank)) for name, bank in self.calibration.banks().items()}
        weights = fingerprint(self.model)
        return {"calibrator": self.calibrator, "method": self.method, "probe": probe, "weights": weights}

    @classmethod
    def _restore(cls, state: dict[str, Any], model: Any) -> Self:
        if not isinstance(model, nn.Module):
            raise ValueError("This file calibrates a torch model. Pass it: ocdlib.load(path, model=model).")
        if not has_fingerprint(unwrapped(model), state["weights"]):
            raise ValueError("This file calibrates a model with other weights. Load its weights into the model first.")
        return cls(restored_probe(unwrapped(model), **state["probe"]), state["calibrator"], state["method"])


def _follow_calibrator(calibrated: CalibratedModel, *_: Any) -> None:
    """Copy the buffers anew if the calibrator has changed since they were made."""
    if calibrated.calibration.is_behind(calibrated.calibrator):
        calibrated._adopt(calibrated._live_probe(), calibrated.calibrator, calibrated.method)


def _load_calibration(calibrated: CalibratedModel, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """Before a ``state_dict`` is copied in, take on its method, its layers and the sizes of its buffers."""
    drop_caches(calibrated.model.modules())
    prefix += "calibration."
    buffers = {name.removeprefix(prefix): tensor for name, tensor in state.items() if name.startswith(prefix)}
    if "settings" in buffers:
        calibrated._adopt(*from_buffers(buffers, calibrated.model))
        for name in buffers:  # An earlier format is upgraded by now, and its buffers may have other names.
            del state[prefix + name]
        state |= calibrated.calibration.state_dict(prefix=prefix)


def _fields_of(probe: Probe, measured: BatchMeasurement) -> dict[str, Tensor]:
    fields = {"logits": measured.logits, **measured.views}
    if measured.features is not None:
        fields["features"] = measured.features
    for name, bank in probe.banks.items():
        fields[name] = neighbour_distances(probe.vectors(measured), [each.to(measured.logits.device) for each in bank])
    return fields


class TensorOutputs:
    """As much of `Outputs` as an exportable calibrator reads."""

    xp = torch

    def __init__(self, fields: Fields) -> None:
        self.fields = fields
        self.shape = fields["logits"].shape

    def floats(self, name: str, columns: int | None = None) -> Tensor:
        return self.fields[name]


def _in_torch(calibrator: Calibrator, learned: Mapping[str, Tensor], fields: Fields) -> Tensor:
    """The calibrated logits, from a copy of the calibrator that has tensors for its learned numbers."""
    logits = fields["logits"]
    if not calibrator.is_temperature:  # A temperature serves any number of options.
        check_columns(logits, len(calibrator.classes_))  # type: ignore[arg-type]
    # Distances need float64. A method that reads only logits does without, since many runtimes lack it.
    dtype = to_double(logits).dtype if len(fields) > 1 else torch.promote_types(logits.dtype, torch.float32)
    fields = {name: tensor.to(dtype) for name, tensor in fields.items()}
    if calibrator.floors_zeros_ and calibrator.floor_:
        fields["logits"] = _clip_zeros(fields["logits"], calibrator.floor_)
    on_tensors: Any = object.__new__(type(calibrator))
    for name, value in calibrator.__dict__.items():
        setattr(on_tensors, name, learned[name].to(logits.device, dtype) if name in learned else value)
    return on_tensors._logits(TensorOutputs(fields))


def _clip_zeros(logits: Tensor, floor: float) -> Tensor:
    """`Outputs.clip_zeros`, in torch."""
    is_zero = logits == -math.inf
    level = math.log(floor) + logits.logsumexp(dim=1, keepdim=True)
    smallest = logits.masked_fill(is_zero, math.inf).amin(dim=1, keepdim=True)
    return torch.where(is_zero, torch.minimum(level, smallest - math.log(2)), logits)


def _in_numpy(calibrator: Calibrator, fields: Fields) -> Tensor:
    if torch.compiler.is_exporting() or torch.jit.is_tracing():
        raise RuntimeError(
            f"{type(calibrator).__name__} predicts in NumPy, so it cannot be exported or traced. "
            "Use a temperature method of ocdlib, vector scaling, or a calibrator with a single temperature_."
        )
    views, distances = (
        {name: tensor for name, tensor in fields.items() if name in FIELDS and FIELDS[name][0] == kind}
        for kind in ("views", "distances")
    )
    outputs = Outputs(fields["logits"], None, fields.get("features"), views, distances)
    if overrides(type(calibrator), Calibrator, "predict_proba"):
        with np.errstate(divide="ignore"):
            logits = np.log(np.asarray(calibrator.predict_proba(outputs), float))
    else:
        logits = calibrator._logits(calibrator._checked(outputs))
    return torch.from_numpy(np.array(logits, order="C"))  # Torch refuses the negative strides of a reversed view.
