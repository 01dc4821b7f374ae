"""A calibrator's entry in the registry: how it is shown, what it may see, and whether an audit tries it."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from sklearn.base import clone

from ocdlib.core.checks import check_choice

# What a method may see of the target. A target-informed one sees nothing, but its designers saw the targets' scores.
ACCESS = (
    "source only",
    "target-informed",
    "uses unlabelled target data",
    "uses a few target labels",
    "oracle",
    "yours",
)
SOURCE, INFORMED, UNLABELLED, LABELLED, ORACLE, YOURS = ACCESS

# What a file of predictions holds: scores of three or more classes, scores of two, or a prediction's confidence alone.
TASKS = MANY_CLASSES, TWO_CLASSES, CONFIDENCE = ("many classes", "two classes", "confidence")

# seaborn's palette "colorblind". A family of methods shares a colour.
BLUE, ORANGE, GREEN, RED, PURPLE = "#0173b2", "#de8f05", "#029e73", "#d55e00", "#cc78bc"
BROWN, PINK, GREY, YELLOW, SKY = "#ca9161", "#fbafe4", "#949494", "#ece133", "#56b4e9"
BLACK, NAVY, SLATE = "#000000", "#1b3a6b", "#5d5d81"


class Candidate(NamedTuple):
    """What an audit needs to know in order to try a method without being asked."""

    flexibility: int  # It tries the least flexible first, and keeps that unless another is clearly better.
    tasks: tuple[str, ...]  # Those of `TASKS` that the method suits.
    phrase: str  # It completes "For a new domain, use ...".
    meaning: str  # What the method does, for a reader who has never heard of it.
    rows_a_class: int = 0  # With fewer rows for each class, it has too much to learn, and is not tried.


@dataclass(frozen=True)
class Method:
    """A calibrator with its place in the book's tables.

    Parameters
    ----------
    calibrator
        Any object with ``fit`` and ``predict_proba``. Only copies of it are fitted.
    title, colour
        How it is shown.
    access
        What it may see of the target: one of `ACCESS`.
    fitted_on
        ``"validation"``: it gets a run's validation outputs and labels. ``"target"``: it gets the test outputs and
        their labels, which makes it an oracle. ``"training"``: it refits the model, so it gets `Run.training`: the
        classifier as its parameter ``estimator``, and then ``fit(features, labels, domains=domains)``.
        ``"sample"``: it gets 25 random test rows and their labels, and is scored on the others. If its ``fit`` has
        these keywords, it also gets those other rows as ``unlabelled``, and ``source=(validation outputs, labels)``.
    candidate
        Only for a method that every audit tries.
    informed
        Whether its designers saw the design benchmarks' targets, where ``access`` says something else.
    refitting
        A method that takes this one's place on a run whose model can be refitted.
    """

    calibrator: Any
    title: str = ""
    colour: str = SLATE
    access: str = YOURS
    fitted_on: str = "validation"
    candidate: Candidate | None = None
    informed: bool = False
    refitting: "Method | None" = None

    def __post_init__(self) -> None:
        check_choice(self.access, "access", ACCESS)
        check_choice(self.fitted_on, "fitted_on", ["validation", "target", "training", "sample"])
        given = self.calibrator
        if isinstance(given, type) or not (hasattr(given, "fit") and hasattr(given, "predict_proba")):
            raise TypeError(f"calibrator must be an object with fit and predict_proba, but is {given!r}.")
        if self.fitted_on in ("target", "sample"):
            object.__setattr__(self, "access", ORACLE if self.fitted_on == "target" else LABELLED)

    def with_parameters(self, **parameters: Any) -> "Method":
        """The same method with other parameters of its calibrator.

        Examples
        --------
        >>> from ocdlib.evaluation import METHODS
        >>> METHODS["cts"].with_parameters(style_weight=1).calibrator
        ConsistencyTemperatureScaling(style_weight=1)
        """
        return replace(self, calibrator=clone(self.calibrator).set_params(**parameters))

    def needs(self, fitting: bool) -> set[str]:
        """The fields of `Outputs` that its calibrator says that it reads."""
        return self.calibrator.needs(fitting=fitting) if hasattr(self.calibrator, "needs") else set()

    @property
    def settles(self) -> bool:
        """Whether it uses unlabelled rows of the new domain: it has ``settle``, and its access allows them."""
        return hasattr(self.calibrator, "settle") and self.access not in (SOURCE, INFORMED)
