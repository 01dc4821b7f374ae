"""The runs that judge the CTS paper: which have records, how they were trained, and rescaled copies."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from ocdlib.core.checks import as_list, check_number
from ocdlib.core.outputs import Outputs
from ocdlib.evaluation import fit_method
from ocdlib.records.benchmarks import BENCHMARKS
from ocdlib.records.catalogue import load_runs, recorded_benchmarks, whole_seeds
from ocdlib.records.fine_tuned import EXPERIMENT, runs_of
from ocdlib.records.run import Run
from ocdlib.study.papers import CTS_MAIN

# The profiles with the paper's weights, image size and optimiser, the closest first.
PAPER_PROFILES = ("paper", "paper-short,epochs=20", "paper-short,epochs=10", "paper-short")


def closest_profile(name: str = "pacs") -> str:
    """The profile nearest to the paper's training that has a whole seed of a benchmark.

    That is ``"paper"``, else the longest of the same training for 20, 10 or 5 epochs, else ``"cpu"``.

    Parameters
    ----------
    name : str, default="pacs"
        The benchmark.

    Returns
    -------
    str
    """
    return next((profile for profile in PAPER_PROFILES if whole_seeds(name, profile)), "cpu")


def closest_runs() -> dict[str, list[Run]]:
    """For each of the paper's four benchmarks that has a whole seed, its runs of `closest_profile`.

    Returns
    -------
    dict of str to list of Run
    """
    profiles = {name: closest_profile(name) for name in CTS_MAIN}
    return {name: load_runs(name, profile) for name, profile in profiles.items() if whole_seeds(name, profile)}


def paper_runs() -> list[Run]:
    """Every run of PACS with the paper's training, for any of its lengths, also where a seed lacks some targets.

    Returns
    -------
    list of Run
    """
    records = [
        record
        for profile in PAPER_PROFILES
        for record in EXPERIMENT.search("benchmark", benchmark="pacs", profile=profile, augmentation="plain")
    ]
    return [run for record in records if "target" in record.parameters for run in runs_of(record)]


def with_records(
    names: str | Sequence[str], profile: str, augmentations: str | Sequence[str] = "plain", single_source: bool = False
) -> list[str]:
    """``names``, without those of the book's benchmarks that have no such records.

    An unknown name stays, and so do all if none has records. `ocdlib.load_runs` then says what is missing.

    Parameters
    ----------
    names : str or sequence of str
        Benchmarks.
    profile : str
    augmentations : str or sequence of str, default="plain"
    single_source : bool, default=False
        These three are as in `ocdlib.load_runs`.

    Returns
    -------
    list of str

    Examples
    --------
    >>> with_records(["pacs", "vlcs"], "cpu")
    ['pacs']
    """
    names = list(dict.fromkeys(as_list(names)))
    recorded = recorded_benchmarks(profile, augmentations, single_source, further=True)
    return [name for name in names if name in recorded or name not in BENCHMARKS] or names


def recipes(runs: Sequence[Run]) -> pd.DataFrame:
    """How many runs of each benchmark there are, and how their models were trained.

    Parameters
    ----------
    runs : sequence of Run
        Of fine-tuned networks.

    Returns
    -------
    DataFrame
        A row for each benchmark.
    """
    rows = {}
    for name in dict.fromkeys(run.benchmark for run in runs):
        of_benchmark = [run for run in runs if run.benchmark == name]
        recipe = of_benchmark[0].header["details"]["recipe"]
        rows[name] = {
            "Runs": len(of_benchmark),
            "Seeds": len({run.seed for run in of_benchmark}),
            "Pixels": recipe["size"],
            "Epochs": recipe["epochs"],
            "Optimiser": recipe["optimizer"],
            "Network": recipe["backbone"],
        }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("benchmark")


def rescaled(run: Run, temperature: float = 1.0) -> Run:
    """The run with its model's last layer multiplied by one factor, at which TS finds ``temperature``.

    At 1 the model is calibrated on its validation data, and above 1 it is over-confident there. No prediction changes,
    and nothing of the target is used. The run's extras are dropped.

    Parameters
    ----------
    run : Run
    temperature : float, default=1.0
        What TS is to find on the validation data.

    Returns
    -------
    Run

    Examples
    --------
    >>> import ocdlib
    >>> run = ocdlib.load_runs("pacs", "paper-short")[0]
    >>> round(fit_method(rescaled(run, 1.25), "ts").temperature_, 2)
    1.25
    """
    check_number(temperature, "temperature", low=0.01)
    factor = temperature / fit_method(run, "ts").temperature_

    def scaled(outputs: Outputs) -> Outputs:
        views = {name: factor * view for name, view in outputs.views.items()}
        return Outputs(factor * outputs.logits, outputs.domains, outputs.features, views, outputs.distances)

    return replace(run, validation=scaled(run.validation), test=scaled(run.test), extras={})
