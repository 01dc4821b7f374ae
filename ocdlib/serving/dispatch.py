"""Calibrate a user's fitted model in one call, whichever library it is from."""

import sys
from collections.abc import Iterable
from typing import Any

from sklearn.base import clone

from ocdlib.calibrators.base import Calibrator
from ocdlib.core.checks import check_choice
from ocdlib.methods import NOTHING, UNLABELLED, as_method, name_of
from ocdlib.serving.classifier import CalibratedClassifier

SETTLED_IDS = {"auto": "auto_unlabelled", "pool": "pool_unlabelled"}
CONFIGURED_BY_DATA = (*SETTLED_IDS, *SETTLED_IDS.values(), "shift_aware")  # They leave styles and reference open.


def calibrate(
    model: Any,
    data: Any,
    *,
    domains: Any = None,
    method: str | Calibrator | None = None,
    unlabelled: Any = None,
    views: bool = True,
    layer: str | None = None,
    train_data: Iterable[Any] | None = None,
    flip: bool | None = None,
    random_state: int | None = 0,
) -> Any:
    """Calibrate a fitted classifier for domains that it has not seen. The model is never refitted or changed.

    The result is served as the model was. It also has ``settle(X)`` for unlabelled rows of the new domain,
    ``learn(X, y)`` for a few labelled ones, ``predict_proba(X)`` and ``predict(X)``.

    The default method, `AutoCalibrator`, changes predictions only in ``learn``, or if the model expects other class
    counts than ``data`` has, as after class weights. ``method="pool"`` takes `PooledCalibrator`, which also reads the
    model's features, and may change predictions at every step. To keep them all, pass either as an object with
    ``keep_predictions=True``.

    Parameters
    ----------
    model : scikit-learn classifier, torch.nn.Module or transformers.Pipeline
        A classifier needs ``classes_``, and ``predict_proba`` or ``decision_function``. It may be a pipeline or a
        search.

        A module takes images, token ids, rows of a table or anything else. It returns logits of shape
        (n_samples, n_classes), or one sigmoid logit a row: as a tensor, as an object or a dict with ``logits``, or in
        a tuple or dict. Of several tensors, the logits are the one that has a column for each class and predicts the
        labels. The number of classes may vary, as in multiple choice.

        A pipeline of `transformers` classifies texts, images or sounds.
    data : (X, y), or for a module an iterable of batches
        A few hundred labelled rows or more, which the model was not trained on. The classes must come in their natural
        proportions, so a loader that rebalances them is refused. ``X`` is what the model takes. For a module that is
        a tensor or an array, a tuple of its arguments, or a dict of its keyword arguments such as a tokenizer gives.

        Batches may vary in size and length. A batch is ``(inputs, labels)``, ``(inputs, labels, domains)``, or a dict
        of keyword arguments with ``"labels"`` and perhaps ``"domains"``. Of several columns of domains, the first is
        read. Batches are read once, and kept meanwhile in a temporary file that cannot outlive the process.
    domains : array-like of shape (n_samples,), default=None
        The source domain of each row of ``X``.
    method : str or Calibrator, default=None
        An id from `ocdlib.methods.METHODS`, such as ``"pool"``, ``"ts"`` or ``"cts"``, or any `Calibrator`. By default
        ``"auto"``. With ``unlabelled``, that becomes ``"auto_unlabelled"``, and ``"pool"`` likewise. CTS, PerturbTS and
        DAC need images.

        An object keeps the parameters that you gave it. The ids of Auto and of the pool, and ``"shift_aware"``, leave
        two of them to the data: they mean ``styles="domains"`` if there are domains, and ``reference="train"`` if
        there is ``train_data``. The result's ``calibrator`` shows what was taken.
    unlabelled : inputs or batches, default=None
        Rows of the new domain to ``settle`` on at once.
    views : bool, default=True
        Whether Auto or the pool also looks at restyled and mirrored copies of each image, if the module has a layer to
        restyle them at. That takes about four forward passes. Without views it takes one.
    layer : str, default=None
        Where styles are swapped. By default an early stage is found: ``"layer1"`` in a ResNet, or the block a quarter
        of the way through a Vision Transformer.
    train_data : images or batches, default=None
        Training images, with or without labels, for DAC and for ``reference="train"``. Distances are measured to at
        most 2,000 images, drawn from these or else from ``data``.
    flip : bool, default=None
        Whether a view shows each image mirrored, or else shifted. By default it is mirrored unless that makes the
        model wrong on the validation images, as it does on digits and writing.
    random_state : int or None, default=0
        Seeds the choice of reference images and partners, the noise, and the clusters of styles.

    Returns
    -------
    calibrated : CalibratedClassifier, CalibratedModel or CalibratedPipeline

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn.naive_bayes import GaussianNB
    >>> X, y = load_digits(return_X_y=True)
    >>> fitted = GaussianNB().fit(X[:600], y[:600])
    >>> model = calibrate(fitted, (X[600:1200], y[600:1200])).settle(X[1200:])
    >>> model.predict_proba(X[1200:]).shape
    (597, 10)
    """
    check_choice(views, "views", [False, True])
    method = "auto" if method is None else method
    if unlabelled is not None and isinstance(method, str):
        method = SETTLED_IDS.get(method, method)
    _check_method(method, has_unlabelled=unlabelled is not None)
    calibrator = clone(as_method(method).calibrator)
    calibrated: Any
    if _is_scikit_learn(model):
        if not (layer is None and train_data is None and flip is None):
            raise ValueError("layer, train_data and flip are for torch models of images. Leave them out.")
        calibrated = _calibrate_classifier(model, data, domains, calibrator, name_of(method))
    else:
        from ocdlib.probing.fitting import Fitting
        from ocdlib.probing.pipelines import calibrate_pipeline, is_pipeline

        fitting = Fitting(model, layer, train_data, flip, random_state, views, method in CONFIGURED_BY_DATA)
        fit = calibrate_pipeline if is_pipeline(model) else Fitting.calibrate
        calibrated = fit(fitting, data, domains, calibrator, name_of(method))
    return calibrated if unlabelled is None else calibrated.settle(unlabelled)


def _is_scikit_learn(model: Any) -> bool:
    """A torch module may have methods of these names too. There can be none before torch is loaded."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(model, torch.nn.Module):
        return False
    return any(hasattr(model, name) for name in ("fit", "predict_proba", "decision_function"))


def _calibrate_classifier(model: Any, data: Any, domains: Any, calibrator: Calibrator, name: str) -> Any:
    if not (isinstance(data, tuple | list) and len(data) == 2):
        raise ValueError("For a scikit-learn classifier, data must be the pair (X, y). Pass domains as domains=....")
    fields = calibrator.needs(fitting=True) | calibrator.needs(fitting=False)
    if fields - {"features", "domains"}:
        raise ValueError(f"{name!r} needs more than a classifier's logits and features. Leave method out.")
    if "domains" in fields and domains is None:
        raise ValueError(f"{name!r} needs the domain of each validation row: pass domains=....")
    reads_features = "features" in fields or getattr(calibrator, "wants_features", False)
    X, y = data
    return CalibratedClassifier(model, calibrator, name)._calibrate(X, y, domains, reads_features)


def _check_method(method: str | Calibrator, has_unlabelled: bool) -> None:
    found = as_method(method)
    refusal = f"calibrate cannot carry out {name_of(method)!r}"
    if found.refits:
        raise ValueError(f"{refusal}, which refits the model on its training rows. Choose another method.")
    if found.track not in (NOTHING, UNLABELLED):
        raise ValueError(
            f"{refusal}, which is fitted on labels of the target domain. Leave method out, and then call learn."
        )
    if not isinstance(found.calibrator, Calibrator):
        raise TypeError(f"{refusal}: make it a subclass of ocdlib.calibrators.Calibrator.")
    if "domains" in found.needs(fitting=False):
        raise ValueError(f"{refusal}, which needs the domain of each new input. Choose another method.")
    if has_unlabelled and found.track != UNLABELLED:
        raise ValueError(f"{name_of(method)!r} reads no unlabelled=... rows. Leave them out, or leave method out.")
    # A bare object states no track: AutoCalibrator() is "auto" without unlabelled rows, and "auto_unlabelled" with.
    may_skip_settle = method is found.calibrator and not getattr(method, "requires_settle", False)
    if found.track == UNLABELLED and not (has_unlabelled or may_skip_settle):
        raise ValueError(f"{name_of(method)!r} needs rows of the new domain as unlabelled=....")
