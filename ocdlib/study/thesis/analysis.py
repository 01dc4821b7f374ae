"""The statistics of the thesis's experiments, and the titles of their ids. Each data set counts as one observation."""

from itertools import product

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from scipy.stats import bootstrap
from statsmodels.stats.multitest import multipletests

from ocdlib.core.checks import check_choice, check_number
from ocdlib.stats import Estimate, bootstrap_mean, partial_correlation
from ocdlib.study.thesis.common import CLASSIFIERS
from ocdlib.study.thesis.domain_count import DESIGNS, STEPS
from ocdlib.study.thesis.ece_selection import ERRORS
from ocdlib.study.thesis.robust_calibration import METHODS, MODELS
from ocdlib.tabular.selection import pick

MARGIN = 0.01  # A change of less than one point counts as none: it is half of the gain that the thesis highlights.
N_RESAMPLES = 1000

ARMS = {
    "before": "Trained model",
    "frozen": "Map on the frozen model",
    "refit": "Five-fold refit",
    "control": "Refit, no map",
    "single": "One refitted model",
}
DESIGN_TITLES = {
    "growing": "k domains",
    "one_domain": "1 domain, k times the rows",
    "fixed_total": "k domains, fixed rows",
}
MEASURES = {"thesis": "RMS, all rows", "rms": "RMS", "ece": "ECE", "density": "Density ECE"}
PICKS = {
    "random": "Random",
    "eligible": "Random among the eligible",
    "validation": "Validation accuracy",
    **{f"{name}_{rule}": f"{rule.title()} {title}" for rule in ("mean", "worst") for name, title in MEASURES.items()},
    "oracle": "Best unseen accuracy (oracle)",
}
TABLES = {"synthetic": "Synthetic", "heart_disease": "Heart disease", "oulad": "OULAD"}
COLUMNS = {"error": "Calibration error", "partial": "Partial", "domains": "Domains", "rows": "Rows", "auroc": "AUROC"}
TITLES = MODELS | CLASSIFIERS | METHODS | ARMS | DESIGN_TITLES | MEASURES | PICKS | TABLES | COLUMNS


def paired_changes(scores: pd.DataFrame, metric: str, start: str, end: str) -> pd.DataFrame:
    """Each classifier's mean ``change`` of ``metric`` from the arm ``start`` of `experiment_a` to the arm ``end``.

    The interval and the two-sided ``p`` come from resampling the data sets, as in the thesis. ``p`` has Holm's
    correction for the number of classifiers.

    Parameters
    ----------
    scores : DataFrame
        From `experiment_a`.
    metric : {"accuracy", "auroc", "ece", "brier"}
    start, end : str
        Arms, such as ``"before"`` and ``"refit"``.

    Returns
    -------
    DataFrame
        A row for each classifier, with ``change`` as an `Estimate`, and ``p``.
    """
    rows = {}
    for classifier, group in scores.groupby("classifier", sort=False):
        arms = group.pivot(index="dataset", columns="arm", values=metric)
        change, p = bootstrap_mean(arms[end] - arms[start])
        rows[classifier] = {"change": change, "p": p}
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("classifier")
    return table.assign(p=multipletests(table["p"], method="holm")[1])


def curve_correlations(scores: pd.DataFrame) -> pd.DataFrame:
    """The thesis's Table 3 from `experiment_b`: how each classifier's mean accuracy correlates with the step k.

    ``domains`` is the correlation when domains are added, and ``rows`` when rows of one domain are. ``partial`` is the
    first with the second curve held fixed. A flat curve counts as 0. The intervals come from resampling the data sets.

    Parameters
    ----------
    scores : DataFrame
        From `experiment_b`.

    Returns
    -------
    DataFrame of Estimate
        A row for each classifier, with the columns ``domains``, ``rows`` and ``partial``.
    """
    rows = {}
    for classifier, group in scores.groupby("classifier", sort=False):
        wide = group.pivot_table("accuracy", "dataset", ["design", "k"])
        curves = np.stack([wide["growing"], wide["one_domain"]], axis=1)  # (data sets, designs, steps)
        rows[classifier] = _resampled_correlations(curves)
    table = pd.DataFrame.from_dict(rows, orient="index", columns=["domains", "rows", "partial"])
    return table.rename_axis("classifier")


def _resampled_correlations(curves: np.ndarray) -> list[Estimate]:
    def correlations(datasets: np.ndarray) -> np.ndarray:
        growing, control = curves[datasets].mean(axis=0)
        with np.errstate(invalid="ignore"):
            plain = np.corrcoef([STEPS, growing, control])[0, 1:]
            return np.nan_to_num([*plain, partial_correlation(STEPS, growing, control)])

    datasets = np.arange(len(curves))
    resampled = bootstrap([datasets], correlations, n_resamples=N_RESAMPLES, method="percentile", rng=0)
    ends = zip(correlations(datasets), *resampled.confidence_interval, strict=True)
    return [Estimate(value, low, high, len(curves)) for value, low, high in ends]


def regress(scores: pd.DataFrame, **terms: str) -> pd.Series:
    """The least-squares effect of each term on ``accuracy``, as an `Estimate` under the term's keyword.

    A term is a numeric expression of columns, such as ``"log(k)"`` or ``"k > 4"``. Each data set has an
    intercept of its own, and the intervals treat the rows of one data set as dependent.

    Parameters
    ----------
    scores : DataFrame
        Rows of `experiment_b`.
    **terms : str
        Each term's expression.

    Returns
    -------
    Series of Estimate
    """
    design = scores.assign(**{name: scores.eval(term) for name, term in terms.items()})
    model = smf.ols(f"accuracy ~ C(dataset) + {' + '.join(terms)}", design.astype(dict.fromkeys(terms, float)))
    fit = model.fit(cov_type="cluster", cov_kwds={"groups": scores["dataset"]}, use_t=True)
    effects = {}
    for name in terms:
        test = fit.t_test(np.array(fit.params.index == name, float))
        low, high = test.conf_int()[0]
        effects[name] = Estimate(test.effect.item(), low, high, scores["dataset"].nunique())
    return pd.Series(effects)


def doubling_effects(scores: pd.DataFrame) -> pd.DataFrame:
    """Each classifier's gain in `experiment_b` from twice the ``domains`` alone, and twice the ``rows`` alone.

    Parameters
    ----------
    scores : DataFrame
        From `experiment_b`.

    Returns
    -------
    DataFrame of Estimate
        A row for each classifier, with the columns ``domains`` and ``rows``.
    """
    fits = scores[scores["design"].isin(DESIGNS)].drop_duplicates(
        ["classifier", "dataset", "order", "n_domains", "size"]
    )
    by_classifier = fits.groupby("classifier", sort=False)
    return by_classifier.apply(
        regress, domains="log(n_domains) / log(2)", rows="log(size) / log(2)", include_groups=False
    )


def network_correlations(networks: pd.DataFrame, measure: str = "thesis", method: str = "pearson") -> pd.DataFrame:
    """The thesis's Table 4 for each data set of `experiment_c`: correlations with accuracy on unseen domains.

    ``error`` is that of the mean calibration error under ``measure``, and ``validation`` that of validation accuracy.
    ``partial`` is the first with validation accuracy held fixed. With ``method="spearman"``, ranks are correlated.

    Parameters
    ----------
    networks : DataFrame
        From `experiment_c` or `experiment_c_repeated`.
    measure : {"thesis", "rms", "ece", "density"}, default="thesis"
        The measure of calibration error.
    method : {"pearson", "spearman"}, default="pearson"

    Returns
    -------
    DataFrame
        A row for each ``shape`` and ``dataset``, with the columns ``error``, ``validation`` and ``partial``.
    """
    check_choice(measure, "measure", ERRORS)
    check_choice(method, "method", ["pearson", "spearman"])

    def one_dataset(group: pd.DataFrame) -> pd.Series:
        values = group.rank() if method == "spearman" else group
        error, validation, unseen = values[f"{measure}_mean"], values["validation"], values["unseen"]
        partial = partial_correlation(error, unseen, validation)
        return pd.Series({"error": error.corr(unseen), "validation": validation.corr(unseen), "partial": partial})

    return networks.groupby(["shape", "dataset"]).apply(one_dataset, include_groups=False)


def picks(networks: pd.DataFrame, accuracy_quantile: float = 0.5) -> pd.DataFrame:
    """For each data set of `experiment_c`, the unseen accuracy of the network that each rule picks.

    A rule such as ``ece_mean`` takes the lowest value of that column among the eligible networks: those whose
    validation accuracy reaches its ``accuracy_quantile``. ``validation`` takes the highest validation accuracy.
    ``random`` and ``eligible`` are the mean of all networks and of the eligible ones, and ``oracle`` is the best.

    Parameters
    ----------
    networks : DataFrame
        From `experiment_c` or `experiment_c_repeated`.
    accuracy_quantile : float, default=0.5
        The quantile of validation accuracy that makes a network eligible.

    Returns
    -------
    DataFrame
        A row for each ``shape`` and ``dataset``, and a column for each rule.
    """
    check_number(accuracy_quantile, "accuracy_quantile", 0, 1)

    def one_dataset(group: pd.DataFrame) -> pd.Series:
        validation = group["validation"].to_numpy()
        unseen = group["unseen"].to_numpy()
        threshold = float(np.quantile(validation, accuracy_quantile))
        chosen = {"random": unseen.mean(), "eligible": unseen[validation >= threshold].mean()}
        chosen["validation"] = unseen[validation.argmax()]
        for rule, measure in product(["mean", "worst"], ERRORS):
            column = f"{measure}_{rule}"
            chosen[column] = unseen[pick(validation, group[[column]].to_numpy(), rule, threshold)]
        return pd.Series(chosen | {"oracle": unseen.max()})

    return networks.groupby(["shape", "dataset"]).apply(one_dataset, include_groups=False)


def titled(table: pd.DataFrame) -> pd.DataFrame:
    """A copy to show, with the words of `TITLES` for the ids among its row and column names.

    Parameters
    ----------
    table : DataFrame

    Returns
    -------
    DataFrame
    """
    return table.rename(index=TITLES, columns=TITLES).rename_axis([None] * table.index.nlevels)
