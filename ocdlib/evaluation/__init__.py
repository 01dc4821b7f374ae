"""From runs to scores, tables, comparisons and verdicts.

Wherever a function takes ``methods``, give one method or a list of them. A method is an id from `METHODS`, any
object with ``fit`` and ``predict_proba``, or a `Method`. To choose their names, give a dict of names to methods.
"""

from ocdlib.evaluation import verdicts
from ocdlib.evaluation.comparison import Comparison, compare
from ocdlib.evaluation.fitting import applicable, fit_method, predict
from ocdlib.evaluation.scoring import evaluate, predictions
from ocdlib.evaluation.summary import Summary, summarise
from ocdlib.methods import METHODS, Method, colour, title
from ocdlib.records.run import Training

__all__ = [
    "METHODS",
    "Comparison",
    "Method",
    "Summary",
    "Training",
    "applicable",
    "colour",
    "compare",
    "evaluate",
    "fit_method",
    "predict",
    "predictions",
    "summarise",
    "title",
    "verdicts",
]
