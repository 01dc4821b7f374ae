"""Every method by its id: its calibrator, how it is shown, and what it may see.

A method states two things. Its **track** says what it gets from the target domain, and its **inputs** say what it
reads of the model. `ocdlib.evaluation.fitting` hands it those and nothing else. One id is one algorithm on every run.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

from sklearn.base import clone

from ocdlib.calibrators.atc import ATCTemperatureScaling
from ocdlib.calibrators.auto import AutoCalibrator
from ocdlib.calibrators.ccdg import ClusterTemperatureScaling
from ocdlib.calibrators.cot import TransportTemperatureScaling
from ocdlib.calibrators.cpcs import ImportanceWeightedTemperatureScaling
from ocdlib.calibrators.cross_domain import CrossDomainCalibrator
from ocdlib.calibrators.cts import ConsistencyTemperatureScaling
from ocdlib.calibrators.dac import DensityAwareTemperatureScaling
from ocdlib.calibrators.em import ClassShareEM
from ocdlib.calibrators.ensemble import SeedEnsemble
from ocdlib.calibrators.few_labels import FewLabelCalibrator
from ocdlib.calibrators.folds import FoldCalibrator
from ocdlib.calibrators.logistic import LogisticUpdate
from ocdlib.calibrators.maps import ProbabilityMap
from ocdlib.calibrators.matrix import StructuredMatrixScaling
from ocdlib.calibrators.mdts import MultiDomainTemperatureScaling
from ocdlib.calibrators.per_domain import PerDomainCalibrator
from ocdlib.calibrators.pooled import PooledCalibrator
from ocdlib.calibrators.propagation import LabelPropagation
from ocdlib.calibrators.ridge import RidgeUpdate
from ocdlib.calibrators.second_model import SecondModelMean, Stacking
from ocdlib.calibrators.shift_aware import ShiftAwareTemperatureScaling
from ocdlib.calibrators.temperature import (
    FixedTemperature,
    PerturbedTemperatureScaling,
    SoftenedTemperatureScaling,
    TemperatureScaling,
    UnrelatedTemperatureScaling,
)
from ocdlib.calibrators.vector import VectorScaling
from ocdlib.core.checks import as_list, check_choice, suggestion

TRACKS = NOTHING, UNLABELLED, FEW_LABELS, ORACLE = ("nothing", "unlabelled", "few_labels", "oracle")
INPUTS = LOGITS, FEATURES, VIEWS, TRAINING = ("logits", "features", "views", "training")
SELECTIONS = SOURCE, INFORMED, _ = ("source", "target-informed", ORACLE)

# The column ``access`` of `ocdlib.evaluate`: a track in words, from the least of the target to the most.
ACCESS = {
    NOTHING: "source only",
    INFORMED: "target-informed",
    UNLABELLED: "uses unlabelled target data",
    FEW_LABELS: "uses a few target labels",
    ORACLE: "oracle",
}

# These, or their default settings, were designed while looking at the scores on target domains.
TARGET_INFORMED = (
    AutoCalibrator,
    ConsistencyTemperatureScaling,
    CrossDomainCalibrator,
    FewLabelCalibrator,
    PerDomainCalibrator,
    ShiftAwareTemperatureScaling,
    SoftenedTemperatureScaling,
)

# seaborn's palette "colorblind", and three dark colours. A family of methods shares one.
BLUE, ORANGE, GREEN, RED, PURPLE = "#0173b2", "#de8f05", "#029e73", "#d55e00", "#cc78bc"
BROWN, PINK, GREY, YELLOW, SKY = "#ca9161", "#fbafe4", "#949494", "#ece133", "#56b4e9"
BLACK, NAVY, SLATE = "#000000", "#1b3a6b", "#5d5d81"


@dataclass(frozen=True)
class Method:
    """A calibrator, with what it may see and how it is shown.

    Parameters
    ----------
    calibrator : object with ``fit`` and ``predict_proba``
        Only copies of it are fitted.
    title : str, default=""
        Its name in tables and figures. By default, that of the calibrator's class.
    colour : str, default="#5d5d81"
        Its colour in figures.
    track : {"nothing", "unlabelled", "few_labels", "oracle"}, optional
        What it gets from the target domain.

        - ``"nothing"``: it gets ``fit(validation, labels)``.
        - ``"unlabelled"``: after that, it gets the test rows in ``settle(test)``.
        - ``"few_labels"``: it gets 25 random test rows and their labels, and is scored on the others. One that has
          ``learn`` gets ``fit(validation, labels)``, then ``settle(test)`` if it has that, and then
          ``learn(rows, labels)``. Any other gets the 25 in ``fit``. If that has these keywords, it also gets the other
          test rows as ``unlabelled``, and ``source=(validation, labels)``.
        - ``"oracle"``: its ``fit`` gets all test rows and their labels.

        By default ``"few_labels"`` for a `FewLabelCalibrator`, ``"unlabelled"`` for any other calibrator that has
        ``settle``, and else ``"nothing"``.
    inputs : str or sequence of str, optional
        What it reads of the model. The `Outputs` that it gets hold nothing else.

        - ``"logits"``: the logits and domains, which every method gets.
        - ``"features"``: the model's features. Named without ``"views"``, they are required, unless the calibrator's
          own ``needs`` says otherwise.
        - ``"views"``: the logits of altered inputs or of other models, and the distances to reference images.
        - ``"training"``: it refits the model, from `Run.training`. Its parameter ``estimator`` is set to the run's
          classifier, it gets ``fit(features, labels, domains=domains)``, and it predicts from features.

        By default ``"training"`` for a `CrossDomainCalibrator`, and else all that the run's outputs hold.
    selection : {"source", "target-informed", "oracle"}, optional
        What its design and its settings were chosen with: the source domains alone, the scores on some target
        domains, or the labels of the very targets that it is scored on. By default ``"target-informed"`` for the
        calibrators of ocdlib that were designed so, and else ``"source"``.

    Examples
    --------
    >>> from ocdlib import AutoCalibrator
    >>> Method(AutoCalibrator()).track, Method(AutoCalibrator(), track="nothing").track
    ('unlabelled', 'nothing')
    """

    calibrator: Any
    title: str = ""
    colour: str = SLATE
    track: str = ""
    inputs: str | Sequence[str] = ()
    selection: str = ""

    def __post_init__(self) -> None:
        calibrator = self.calibrator
        if isinstance(calibrator, type) or not (hasattr(calibrator, "fit") and hasattr(calibrator, "predict_proba")):
            raise TypeError(f"calibrator must be an object with fit and predict_proba, but is {calibrator!r}.")
        object.__setattr__(self, "track", self.track or _default_track(calibrator))
        object.__setattr__(self, "inputs", tuple(as_list(self.inputs or _default_inputs(calibrator))))
        object.__setattr__(self, "selection", self.selection or _default_selection(calibrator))
        check_choice(self.track, "track", TRACKS)
        check_choice(self.selection, "selection", SELECTIONS)
        for name in self.inputs:
            check_choice(name, "An input", INPUTS)
        if self.track == UNLABELLED and not hasattr(calibrator, "settle"):
            raise ValueError(f"The track 'unlabelled' calls settle, which a {type(calibrator).__name__} lacks.")
        if self.refits and self.track not in (NOTHING, UNLABELLED):
            raise ValueError(f"A method that refits the model gets no target labels, so it cannot be {self.track!r}.")

    @property
    def refits(self) -> bool:
        """Whether it trains the model again."""
        return TRAINING in self.inputs

    @property
    def changes_predictions(self) -> bool:
        """Whether it can change a predicted class. Any calibrator can, unless its ``is_temperature`` is true."""
        return self.refits or not getattr(self.calibrator, "is_temperature", False)

    @property
    def access(self) -> str:
        """What it may see of the target, in words: its track, or its selection where that reveals more."""
        order = list(ACCESS)
        by_selection = NOTHING if self.selection == SOURCE else self.selection
        return ACCESS[max(self.track, by_selection, key=order.index)]

    @property
    def is_builtin(self) -> bool:
        """Whether it runs no code but ocdlib's. Only then may its results be cached, or a run's arrays be shared."""
        if not type(self.calibrator).__module__.startswith("ocdlib."):
            return False
        return all(isinstance(value, str | Real | tuple | None) for value in self.calibrator.get_params().values())

    def needs(self, fitting: bool) -> set[str]:
        """The fields of `Outputs` without which its calibrator cannot be fitted, or else cannot predict."""
        if hasattr(self.calibrator, "needs"):
            return self.calibrator.needs(fitting=fitting)
        return {FEATURES} if FEATURES in self.inputs and VIEWS not in self.inputs else set()

    def with_parameters(self, **parameters: Any) -> "Method":
        """The same method with other parameters of its calibrator.

        Examples
        --------
        >>> METHODS["cts"].with_parameters(style_weight=1).calibrator
        ConsistencyTemperatureScaling(style_weight=1)
        """
        return replace(self, calibrator=clone(self.calibrator).set_params(**parameters))


def _default_track(calibrator: Any) -> str:
    if isinstance(calibrator, FewLabelCalibrator):
        return FEW_LABELS
    return UNLABELLED if hasattr(calibrator, "settle") else NOTHING


def _default_inputs(calibrator: Any) -> tuple[str, ...]:
    return (TRAINING,) if isinstance(calibrator, CrossDomainCalibrator | FoldCalibrator) else (LOGITS, FEATURES, VIEWS)


def _default_selection(calibrator: Any) -> str:
    return INFORMED if isinstance(calibrator, TARGET_INFORMED) else SOURCE


#: Every method, by its id.
METHODS = {
    # Nothing from the target: the model's logits
    "none": Method(FixedTemperature(), "Uncalibrated", GREY, NOTHING, LOGITS),
    "ts": Method(TemperatureScaling(), "TS", BLUE, NOTHING, LOGITS),
    "ts_published": Method(TemperatureScaling(published=True), "TS, unguarded", BLUE, NOTHING, LOGITS),
    "vector": Method(VectorScaling(), "Vector scaling", NAVY, NOTHING, LOGITS),
    "matrix": Method(StructuredMatrixScaling(), "Structured matrix scaling", SLATE, NOTHING, LOGITS),
    "platt": Method(ProbabilityMap("platt"), "Platt", BROWN, NOTHING, LOGITS),
    "naive": Method(ProbabilityMap("naive"), "Naive isotonic", BROWN, NOTHING, LOGITS),
    "robust": Method(ProbabilityMap("robust"), "Robust isotonic", BROWN, NOTHING, LOGITS),
    "bbq": Method(ProbabilityMap("bbq"), "BBQ", BROWN, NOTHING, LOGITS),
    "intercept": Method(LogisticUpdate(slope=False), "Intercept update", SKY, NOTHING, LOGITS),
    "logistic": Method(LogisticUpdate(), "Logistic update", SKY, NOTHING, LOGITS),
    # One calibration for each source domain, which an audit tries
    "own_intercept": Method(LogisticUpdate(slope=False, per_domain=True), "Own intercept", SKY, NOTHING, LOGITS),
    "own_logistic": Method(LogisticUpdate(per_domain=True), "Own logistic update", SKY, NOTHING, LOGITS),
    "own_temperature": Method(PerDomainCalibrator(), "Own temperature", GREEN, NOTHING, LOGITS),
    "own_offsets": Method(PerDomainCalibrator(class_shift=True), "Own offsets", GREEN, NOTHING, LOGITS),
    # Nothing from the target: views or features too
    "perturb_ts": Method(PerturbedTemperatureScaling(), "PerturbTS", BROWN, NOTHING, VIEWS),
    "dac": Method(DensityAwareTemperatureScaling(), "DAC", PINK, NOTHING, VIEWS),
    "ensemble": Method(SeedEnsemble(), "Ensemble of seeds", ORANGE, NOTHING, VIEWS),
    "ts_unrelated": Method(UnrelatedTemperatureScaling(), "TS + unrelated data", BROWN, NOTHING, VIEWS),
    "mdts": Method(MultiDomainTemperatureScaling(), "MDTS", SKY, NOTHING, FEATURES),
    "ccdg_nn": Method(ClusterTemperatureScaling("nearest"), "CCDG-NN", SKY, NOTHING, FEATURES),
    "ccdg_reg": Method(ClusterTemperatureScaling("regression"), "CCDG-Reg", SKY, NOTHING, FEATURES),
    "ccdg_ens": Method(ClusterTemperatureScaling("ensemble"), "CCDG-Ens", SKY, NOTHING, FEATURES),
    "second_model": Method(SecondModelMean(), "Mean with a second model", PINK, NOTHING, FEATURES),
    "stacking": Method(Stacking(), "Stacking at home", BROWN, NOTHING, FEATURES),
    # Nothing from the target: CTS in its three readings, its control, and our own
    "ts_softened": Method(SoftenedTemperatureScaling(), "TS × 4/3", NAVY, NOTHING, LOGITS),
    "cts_printed": Method(ConsistencyTemperatureScaling(divergence="printed"), "CTS printed", RED, NOTHING, VIEWS),
    "cts_tempered": Method(
        ConsistencyTemperatureScaling(divergence="tempered"), "CTS tempered", YELLOW, NOTHING, VIEWS
    ),
    "cts": Method(ConsistencyTemperatureScaling(), "CTS reversed", ORANGE, NOTHING, VIEWS),
    "shift_aware_released": Method(
        ShiftAwareTemperatureScaling(check_views=False), "Shift-aware, unchecked", RED, NOTHING, VIEWS
    ),
    "shift_aware_train": Method(ShiftAwareTemperatureScaling("domains", "train"), "Shift-aware", GREEN, NOTHING, VIEWS),
    "shift_aware": Method(ShiftAwareTemperatureScaling(), "Shift-aware, validation only", GREEN, NOTHING, VIEWS),
    "auto": Method(AutoCalibrator(), "Auto", GREEN, NOTHING, VIEWS),
    "pool": Method(PooledCalibrator(), "Pool", ORANGE, NOTHING, (FEATURES, VIEWS)),
    # Nothing from the target: a refit of the model
    "sklearn_random": Method(FoldCalibrator(), "scikit-learn, random folds", SKY, NOTHING, TRAINING),
    "sklearn_grouped": Method(
        FoldCalibrator(method="temperature", grouped=True), "scikit-learn, grouped folds", PINK, NOTHING, TRAINING
    ),
    "cross_domain": Method(CrossDomainCalibrator(None), "Cross-domain", RED, NOTHING, TRAINING),
    # Unlabelled rows of the target
    "atc": Method(ATCTemperatureScaling(), "ATC", PURPLE, UNLABELLED, LOGITS),
    "cot": Method(TransportTemperatureScaling(), "COT", RED, UNLABELLED, LOGITS),
    "cott": Method(TransportTemperatureScaling(thresholded=True), "COTT", BROWN, UNLABELLED, LOGITS),
    "em": Method(ClassShareEM(), "EM on the class shares", YELLOW, UNLABELLED, LOGITS),
    "cpcs": Method(ImportanceWeightedTemperatureScaling(), "CPCS", PINK, UNLABELLED, FEATURES),
    "propagation": Method(LabelPropagation(), "Label propagation", SKY, UNLABELLED, FEATURES),
    "auto_unlabelled": Method(AutoCalibrator(), "Auto, unlabelled", PURPLE, UNLABELLED, VIEWS),
    "pool_unlabelled": Method(PooledCalibrator(), "Pool, unlabelled", RED, UNLABELLED, (FEATURES, VIEWS)),
    "cross_domain_unlabelled": Method(
        CrossDomainCalibrator(None), "Cross-domain, unlabelled", ORANGE, UNLABELLED, TRAINING
    ),
    # A few labels of the target
    "ts_sample": Method(TemperatureScaling(published=True), "Plain TS on 25 labels", SKY, FEW_LABELS, LOGITS),
    "ts_sample_guarded": Method(TemperatureScaling(), "Guarded TS on 25 labels", BLUE, FEW_LABELS, LOGITS),
    "ridge_sample": Method(RidgeUpdate(), "Ridge on 25 labels", BROWN, FEW_LABELS, LOGITS),
    "few_labels": Method(AutoCalibrator(), "Auto, 25 labels", NAVY, FEW_LABELS, VIEWS),
    "few_labels_logits": Method(FewLabelCalibrator(), "Few labels", SLATE, FEW_LABELS, VIEWS),
    "pool_few_labels": Method(PooledCalibrator(), "Pool, 25 labels", BROWN, FEW_LABELS, (FEATURES, VIEWS)),
    # All labels of the target
    "oracle": Method(TemperatureScaling(published=True), "TS on the target (oracle)", BLACK, ORACLE, LOGITS),
}


def title(method: str) -> str:
    """How a method is shown.

    Parameters
    ----------
    method : str
        An id. Any other name is shown as it is.
    """
    return METHODS[method].title if method in METHODS else method


def colour(method: str) -> str:
    """A method's one colour in the book.

    Parameters
    ----------
    method : str
        An id. All other names share one colour.
    """
    return METHODS[method].colour if method in METHODS else SLATE


def as_method(method: Any) -> Method:
    """A `Method`, from an id or from an object with ``fit`` and ``predict_proba``."""
    if not isinstance(method, str):
        return method if isinstance(method, Method) else Method(method)
    if method not in METHODS:
        with_that_title = [name for name, known in METHODS.items() if known.title.lower() == method.lower()]
        hint = f" Did you mean {with_that_title[0]!r}?" if with_that_title else suggestion(method, METHODS)
        raise ValueError(f"No method has the id {method!r}.{hint} The ids are: {', '.join(METHODS)}.")
    return METHODS[method]


def name_of(method: Any) -> str:
    """An id as it is, a `Method` by its title, and any other object by its class."""
    if isinstance(method, str):
        return method
    method = as_method(method)
    return method.title or type(method.calibrator).__name__


def as_methods(methods: Any) -> dict[str, Method]:
    """Methods by name, from one method, a list of them, or a dict."""
    if isinstance(methods, Mapping):
        named = list(methods.items())
    else:
        named = [(name_of(method), method) for method in ([methods] if hasattr(methods, "fit") else as_list(methods))]
    if not named:
        raise ValueError("There are no methods.")
    if repeated := [name for name, count in Counter(name for name, _ in named).items() if count > 1]:
        raise ValueError(f"Several methods are called {repeated[0]!r}. Name them in a dict: {{'first': ..., ...}}.")
    return {name: as_method(method) for name, method in named}
