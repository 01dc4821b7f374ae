"""The papers' own figures. They stand here and nowhere else, and the book marks them as the papers'.

The CTS paper's figures are typed in percent, as it prints them, and given out as fractions with a row for each
method's id.

Attributes
----------
CTS_MAIN : dict of DataFrame
    Its Table 1, by benchmark: the ECE on each target, their ``mean``, and the ``half_width`` of that mean's interval.
CTS_RIVALS : list of str
    The baselines of that table.
CTS_VARIANTS : DataFrame
    Its Table 2: the mean ECE, with a column for each benchmark.
CTS_ONE_SOURCE : DataFrame
    Its Table 3: the ECE on each target of PACS, and their ``mean``, with one training domain.
CTS_ACCURACY : dict
    Its mean accuracy on PACS, with ``"three_sources"`` and with ``"one_source"``.
CTS_FIGURE_1_GROUPS, CTS_FIGURE_1_ENDS : DataFrame
    Panels (a, b) and (c, d) of its Figure 1, as a model read them from the picture.
THESIS_GAINS : dict of DataFrame
    The thesis's Tables 1 and 2, by metric: each classifier's ``mean`` change under calibration, and its ``p``.
THESIS_DOMAINS, THESIS_SELECTION : DataFrame
    Its Tables 3 and 4, with the columns of ``curve_correlations`` and ``network_correlations``.
THESIS_STORED : DataFrame
    The accuracies behind its Table 3, from its repository: one for each ``design``, ``classifier`` and step ``k``.
"""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

__all__ = [
    "CTS_ACCURACY",
    "CTS_FIGURE_1_ENDS",
    "CTS_FIGURE_1_GROUPS",
    "CTS_MAIN",
    "CTS_ONE_SOURCE",
    "CTS_RIVALS",
    "CTS_VARIANTS",
    "THESIS_DOMAINS",
    "THESIS_GAINS",
    "THESIS_SELECTION",
    "THESIS_STORED",
]

# On the scorecard, the heading of the claims that are not a paper's.
ADDITIONS = "Our own questions"


def span(values: ArrayLike, spec: str = "+.1f") -> str:
    """One number, or the range of several, as the scorecard quotes a paper."""
    return " to ".join(dict.fromkeys(f"{end:{spec}}" for end in (np.min(values), np.max(values))))


def _fractions(percents: dict[str, list[float]], columns: list[str]) -> pd.DataFrame:
    return pd.DataFrame.from_dict(percents, orient="index", columns=columns).rename_axis("method") / 100


# Choi et al. (2024), Table 1. We do not have its rows for TS on the target of Office-Home and Digits-DG.
_CTS_TARGETS = {
    "pacs": ["art_painting", "cartoon", "photo", "sketch"],
    "vlcs": ["caltech", "labelme", "pascal", "sun"],
    "office_home": ["art", "clipart", "product", "real_world"],
    "digits_dg": ["mnist", "mnist_m", "svhn", "syn"],
}
_CTS_TABLE_1 = {
    "pacs": {
        "none": [11.07, 12.32, 1.30, 14.62, 9.83, 0.45],
        "ts": [9.70, 11.30, 1.01, 14.21, 9.06, 0.47],
        "perturb_ts": [8.24, 6.33, 15.70, 6.49, 9.19, 1.19],
        "mdts": [10.33, 10.98, 1.49, 15.18, 9.50, 0.88],
        "ccdg_nn": [9.92, 10.82, 1.30, 13.16, 8.80, 0.44],
        "ccdg_reg": [9.14, 11.18, 1.45, 13.46, 8.81, 0.61],
        "ccdg_ens": [9.89, 11.33, 1.15, 13.86, 9.06, 0.41],
        "cts": [3.20, 3.05, 8.59, 2.38, 4.31, 0.93],
        "oracle": [3.82, 5.34, 1.15, 4.07, 3.60, 0.24],
    },
    "vlcs": {
        "none": [2.31, 32.01, 12.68, 20.71, 16.93, 0.38],
        "ts": [5.38, 29.03, 7.01, 14.57, 14.00, 0.39],
        "perturb_ts": [18.30, 23.84, 9.04, 9.32, 15.13, 0.91],
        "mdts": [2.78, 28.24, 7.37, 13.94, 13.08, 0.38],
        "ccdg_nn": [5.29, 28.44, 7.24, 13.93, 13.73, 0.43],
        "ccdg_reg": [4.97, 29.65, 6.91, 14.03, 13.89, 0.51],
        "ccdg_ens": [4.69, 29.21, 7.16, 14.38, 13.86, 0.43],
        "cts": [11.30, 24.09, 6.01, 10.18, 12.90, 0.81],
        "oracle": [2.15, 15.10, 6.96, 10.53, 8.69, 0.19],
    },
    "office_home": {
        "none": [12.22, 17.14, 6.27, 6.25, 10.47, 0.21],
        "ts": [11.41, 16.47, 5.54, 5.75, 9.79, 0.19],
        "perturb_ts": [7.52, 10.66, 2.96, 3.02, 6.04, 0.62],
        "mdts": [10.95, 17.81, 6.46, 5.99, 10.30, 0.42],
        "ccdg_nn": [11.51, 16.46, 5.47, 5.79, 9.81, 0.16],
        "ccdg_reg": [11.01, 17.61, 6.34, 5.95, 10.23, 0.41],
        "ccdg_ens": [11.47, 17.07, 6.03, 5.92, 10.12, 0.23],
        "cts": [4.56, 8.33, 3.24, 2.88, 4.75, 0.52],
    },
    "digits_dg": {
        "none": [1.65, 23.64, 18.10, 6.79, 12.55, 0.17],
        "ts": [1.13, 21.21, 16.60, 5.38, 11.08, 0.15],
        "perturb_ts": [7.88, 4.98, 4.68, 11.73, 7.32, 0.93],
        "mdts": [1.24, 20.70, 16.59, 4.85, 10.85, 0.19],
        "ccdg_nn": [1.09, 21.06, 16.41, 5.27, 10.96, 0.12],
        "ccdg_reg": [1.10, 21.86, 16.59, 5.24, 11.19, 0.18],
        "ccdg_ens": [1.11, 21.37, 16.60, 5.35, 11.11, 0.15],
        "cts": [2.05, 12.50, 9.68, 1.89, 6.53, 0.31],
    },
}
CTS_MAIN = {name: _fractions(rows, [*_CTS_TARGETS[name], "mean", "half_width"]) for name, rows in _CTS_TABLE_1.items()}
CTS_RIVALS = ["none", "ts", "perturb_ts", "mdts", "ccdg_nn", "ccdg_reg", "ccdg_ens"]
CTS_ACCURACY = {"three_sources": 0.7795, "one_source": 0.5020}

# Table 2. Its three variants are no methods of ocdlib, so they have names in place of ids.
CTS_VARIANTS = _fractions(
    {
        "none": [9.83, 10.48, 12.55, 16.93],
        "ts": [9.06, 9.79, 11.08, 14.00],
        "CTS class-wise": [6.27, 5.25, 6.96, 13.70],
        "CTS style only": [5.09, 5.51, 6.82, 13.10],
        "CTS content only": [5.47, 5.36, 7.13, 13.19],
        "cts": [4.31, 4.75, 6.53, 12.90],
    },
    ["pacs", "office_home", "digits_dg", "vlcs"],
)

# Table 3.
CTS_ONE_SOURCE = _fractions(
    {
        "mdts": [14.80, 20.11, 8.27, 12.10, 13.82],
        "ccdg_nn": [10.36, 25.75, 6.97, 10.52, 13.40],
        "ccdg_reg": [11.33, 22.96, 5.97, 12.82, 13.27],
        "ccdg_ens": [11.00, 22.15, 6.86, 11.89, 12.98],
        "cts": [9.91, 14.59, 11.01, 12.84, 12.09],
    },
    [*_CTS_TARGETS["pacs"], "mean"],
)

# Figure 1 prints no numbers. A model read these from the markers' positions in the picture that the authors keep in
# their repository, wonjeongchoi/CTS. Panels (a) and (b), good to about 0.2: the ECE of eight groups, steadiest first.
_CTS_GROUPS = {
    ("style", "art_painting"): [1.3, 3.8, 5.9, 6.4, 12.6, 14.5, 18.8, 25.6],
    ("style", "cartoon"): [2.7, 7.2, 11.0, 11.8, 14.4, 15.9, 15.3, 20.5],
    ("style", "photo"): [0.6, 0.6, 0.8, 0.6, 1.1, 1.1, 3.7, 4.7],
    ("style", "sketch"): [4.0, 8.6, 10.6, 12.7, 13.8, 16.5, 21.5, 29.6],
    ("content", "art_painting"): [3.0, 4.8, 7.4, 11.8, 12.5, 14.8, 14.6, 19.2],
    ("content", "cartoon"): [4.5, 8.1, 10.8, 10.8, 12.4, 15.6, 16.1, 20.2],
    ("content", "photo"): [0.7, 0.7, 1.0, 0.4, 1.1, 0.8, 3.6, 4.7],
    ("content", "sketch"): [8.7, 12.1, 13.7, 15.8, 15.9, 15.7, 16.2, 19.0],
}
CTS_FIGURE_1_GROUPS = pd.DataFrame(
    {"kind": kind, "target": target, "group": group, "ece": ece / 100}
    for (kind, target), errors in _CTS_GROUPS.items()
    for group, ece in enumerate(errors, start=1)
)
# Panels (c) and (d), good to about 1: the accuracy in the highest of 15 bins, whose centres the markers stand on.
# The lower bins are drawn at an accuracy of 0, and we take them to be empty.
_CTS_ENDS = {
    ("style", "steadiest"): [50, 38, 38, 47, 50, 62, 75, 69, 79, 87, 99],
    ("style", "least steady"): [23, 24, 31, 31, 38, 36, 44, 48, 46, 77],
    ("content", "steadiest"): [40, 39, 45, 71, 67, 62, 71, 88, 98],
    ("content", "least steady"): [36, 22, 33, 41, 34, 55, 47, 59, 62, 83],
}
CTS_FIGURE_1_ENDS = pd.DataFrame(
    {"kind": kind, "end": end, "confidence": (position + 0.5) / 15, "accuracy": accuracy / 100}
    for (kind, end), accuracies in _CTS_ENDS.items()
    for position, accuracy in enumerate(accuracies, start=15 - len(accuracies))
)

# Liu (2022). Tables 1 and 2: the mean change on unseen domains, and its p-value.
_CLASSIFIERS = pd.Index(["logistic", "svm", "tree", "forest", "network", "adaboost", "bayes"], name="classifier")
THESIS_GAINS = {
    "accuracy": pd.DataFrame(
        {
            "mean": [0.032, 0.021, 0.009, 0.010, 0.015, 0.005, 0.001],
            "p": [0.0, 0.0, 0.056, 0.086, 0.0, 0.0008, 0.371],
        },
        _CLASSIFIERS,
    ),
    "auroc": pd.DataFrame(
        {
            "mean": [0.038, 0.024, 0.010, 0.007, 0.019, 0.003, -0.0003],
            "p": [0.0, 0.0, 0.070, 0.208, 0.0, 0.0096, 0.57],
        },
        _CLASSIFIERS,
    ),
}
# Tables 3 and 4: correlations with accuracy on unseen domains.
THESIS_DOMAINS = pd.DataFrame(
    {
        "domains": [0.85, 0.88, 0.92, 0.90, 0.86, 0.37, 0.90],
        "rows": [-0.94, 0.49, 0.17, 0.31, -0.88, 0.04, 0.21],
        "partial": [0.81, 0.85, 0.92, 0.89, 0.81, 0.37, 0.90],
    },
    _CLASSIFIERS,
)
THESIS_SELECTION = pd.DataFrame(
    {"error": [-0.84, -0.64, -0.70], "validation": [0.37, 0.37, 0.31], "partial": [-0.82, -0.56, -0.71]},
    pd.Index(["A", "B", "C"], name="shape"),
)
# The thesis prints no accuracies. These are stored in its repository, Hinslau/Multidomain-calibration (c715ebf), under
# Data/ExperimentB_Data: the mean over ten data sets after calibration, in percent, at each step k.
_THESIS_CURVES = {
    ("growing", "logistic"): [62.54, 59.65, 62.83, 68.78, 68.47, 64.78, 66.17, 68.78, 75.67, 81.10],
    ("growing", "svm"): [58.44, 58.83, 56.95, 61.36, 64.10, 61.20, 64.80, 66.85, 74.61, 81.54],
    ("growing", "tree"): [46.36, 48.80, 60.06, 64.72, 66.81, 69.91, 67.21, 66.22, 75.65, 78.59],
    ("growing", "forest"): [54.67, 54.35, 63.81, 71.53, 71.68, 69.39, 70.04, 71.69, 77.18, 79.49],
    ("growing", "network"): [64.64, 62.21, 64.56, 72.52, 71.95, 67.78, 69.32, 72.58, 81.10, 86.23],
    ("growing", "adaboost"): [46.42, 59.49, 52.81, 60.98, 59.02, 54.68, 55.21, 57.43, 60.34, 55.36],
    ("growing", "bayes"): [50.72, 55.22, 69.89, 77.37, 83.52, 83.66, 84.63, 85.40, 88.21, 89.25],
    ("one_domain", "logistic"): [62.21, 62.26, 61.91, 61.84, 61.83, 61.44, 61.35, 61.34, 61.33, 61.31],
    ("one_domain", "svm"): [56.12, 56.32, 55.46, 55.63, 56.47, 55.84, 58.03, 56.01, 57.02, 56.80],
    ("one_domain", "tree"): [43.53, 53.60, 52.73, 57.64, 54.00, 49.92, 54.39, 53.88, 50.76, 50.40],
    ("one_domain", "forest"): [56.77, 52.75, 53.38, 52.62, 54.23, 52.93, 54.44, 52.23, 54.43, 53.14],
    ("one_domain", "network"): [63.91, 63.27, 62.63, 62.62, 62.62, 62.35, 62.27, 62.07, 62.10, 62.20],
    ("one_domain", "adaboost"): [46.67, 46.83, 55.98, 48.64, 46.97, 54.77, 51.18, 52.68, 51.33, 44.30],
    ("one_domain", "bayes"): [50.64, 50.41, 50.44, 50.41, 50.38, 50.87, 50.42, 50.44, 50.75, 50.54],
}
THESIS_STORED = pd.DataFrame(
    {"design": design, "classifier": classifier, "k": k, "accuracy": accuracy / 100}
    for (design, classifier), curve in _THESIS_CURVES.items()
    for k, accuracy in enumerate(curve, start=1)
)
