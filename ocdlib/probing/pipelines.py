"""Calibrate a classification pipeline of `transformers`, whose inputs are texts, images or sounds as they come."""

import sys
from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.utils import gen_batches

from ocdlib.calibrators.base import Calibrator
from ocdlib.calibrators.steps import Steps
from ocdlib.core.checks import as_domains, as_labels
from ocdlib.core.outputs import Outputs
from ocdlib.probing.calibrated import CalibratedModel
from ocdlib.probing.fitting import Fitting
from ocdlib.probing.rows import as_pair


class CalibratedPipeline(Steps):
    """What `calibrate` returns for a pipeline of `transformers`. It is called as the pipeline is.

    Its steps take a list of the pipeline's inputs, which they prepare and batch as the pipeline does. So build the
    pipeline with ``truncation=True`` for long texts, and with a ``batch_size`` on a GPU.

    Labels are column numbers, or names from the model's ``config.id2label``. ``classes_`` and `predict` are of the kind
    that `calibrate` got. ``ocdlib.load(path, pipeline)`` reads what `ocdlib.save` wrote.

    Attributes
    ----------
    pipeline : transformers.Pipeline
        A copy of your pipeline, which runs ``model``.
    model : CalibratedModel
        The calibrated module, to export.
    """

    def __init__(self, pipeline: Any, model: CalibratedModel) -> None:
        self.pipeline = copy(pipeline)
        self.pipeline.model = self.model = model

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.pipeline(*args, **kwargs)

    @property
    def calibrator(self) -> Calibrator:  # type: ignore[override]
        return self.model.calibrator

    @property
    def method(self) -> str:
        return self.model.method

    def _outputs(self, X: Any) -> Outputs:
        return self.model._outputs(_batches(self.pipeline, _as_list(X)))

    def _state(self) -> dict[str, Any]:
        return self.model._state()

    @classmethod
    def _restore(cls, state: dict[str, Any], model: Any) -> Self | CalibratedModel:
        if not is_pipeline(model):
            return CalibratedModel._restore(state, model)
        return cls(model, CalibratedModel._restore(state, model.model))


def is_pipeline(model: Any) -> bool:
    """There can be none before its class is loaded."""
    base = sys.modules.get("transformers.pipelines.base")
    return base is not None and isinstance(model, base.Pipeline)


def calibrate_pipeline(
    fitting: Fitting, data: Any, domains: Any, calibrator: Calibrator, method: str
) -> CalibratedPipeline:
    """`Fitting.calibrate`, where the model is a pipeline."""
    pipeline: Any = fitting.model
    _check_task(pipeline)
    if (pair := as_pair(data)) is None:
        raise ValueError("For a pipeline, data must be the pair (inputs, labels), such as a list of texts and theirs.")
    inputs = _as_list(pair[0])
    names = [name for _, name in sorted(pipeline.model.config.id2label.items())]
    classes = names if any(isinstance(label, str) for label in pair[1]) else None
    columns = {"labels": as_labels(pair[1], (len(inputs), max(2, len(names))), classes)}
    if domains is not None:
        columns["domains"] = as_domains(domains, len(inputs))
    training = None if fitting.train_data is None else _batches(pipeline, _as_list(fitting.train_data))
    fitting = replace(fitting, model=pipeline.model, train_data=training)
    batches = _batches(pipeline, inputs, **columns)
    return CalibratedPipeline(pipeline, fitting.calibrate(batches, None, calibrator, method, classes))


def _check_task(pipeline: Any) -> None:
    from transformers import AudioClassificationPipeline, ImageClassificationPipeline, TextClassificationPipeline

    if not isinstance(pipeline, TextClassificationPipeline | ImageClassificationPipeline | AudioClassificationPipeline):
        raise TypeError(f"The pipeline must classify texts, images or sounds, but its task is {pipeline.task!r}.")
    if (problem := pipeline.model.config.problem_type) not in (None, "single_label_classification"):
        raise ValueError(f"The model must choose one class for each input, but its problem_type is {problem!r}.")


def _as_list(inputs: Any) -> list[Any]:
    """One text, one pair of texts or one image is a list of one."""
    if hasattr(inputs, "columns"):
        raise ValueError("A pipeline takes a list of inputs, not a table. Pass its column of texts.")
    return [inputs] if isinstance(inputs, str | bytes | Mapping) or not hasattr(inputs, "__iter__") else list(inputs)


def _batches(pipeline: Any, inputs: list[Any], **columns: np.ndarray) -> Iterator[dict[str, Any]]:
    """The model's keyword arguments for each batch, and its part of ``columns``."""
    from transformers.pipelines.base import no_collate_fn, pad_collate_fn

    if not inputs:
        raise ValueError("There are no inputs.")
    size = pipeline._batch_size or 1
    extractor = pipeline.feature_extractor or pipeline.image_processor
    collate = no_collate_fn if size == 1 else pad_collate_fn(pipeline.tokenizer, extractor)
    for rows in gen_batches(len(inputs), size):
        prepared = collate([pipeline.preprocess(each, **pipeline._preprocess_params) for each in inputs[rows]])
        yield {**prepared, **{name: column[rows] for name, column in columns.items()}}
