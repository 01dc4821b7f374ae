"""Find the records of benchmarks, and turn them into runs."""

import warnings
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path
from typing import TypeVar

from ocdlib.core.checks import as_list, check_choice, check_count, suggestion
from ocdlib.core.parts import RECORDS, require
from ocdlib.records import benchmarks, embeddings, heads, images
from ocdlib.records.run import Run
from ocdlib.records.store import Header, Record

Seed = TypeVar("Seed", bound=Hashable)
ANY = "any benchmark"


def load_runs(
    names: str | Sequence[str] | None = None,
    profile: str | None = None,
    augmentations: str | Sequence[str] = "plain",
    *,
    seeds: int | Sequence[int] | None = None,
    single_source: bool = False,
) -> list[Run]:
    """The recorded runs of some benchmarks: one for each target domain and seed. It needs no data and no network.

    Records that you made with ``ocdlib train`` count too. A warning names the targets that a seed lacks.

    Parameters
    ----------
    names
        One benchmark or several. By default, all that have records of ``profile``, or of ``"cpu"``.
    profile
        How the models were trained. ``"cpu"`` is the book's fine-tuned ResNet-18. ``"frozen"`` is logistic regression
        on the vectors of a frozen encoder or on a table's features, and ``"frozen,head=trees"`` is boosted trees on
        them. By default ``"cpu"`` for a benchmark that has such records, and ``"frozen"`` for any other.
    augmentations
        One or more of ``"plain"``, ``"mixstyle"`` and ``"dsu"``.
    seeds
        Only these seeds. By default, all that are recorded. With ``"frozen"`` the default is 0, and any other seed
        splits the source domains anew. Its heads are fitted and recorded on first use.
    single_source
        Models that were trained on one domain and validated on others, in place of those trained on all but the target.

    Examples
    --------
    >>> runs = load_runs("pacs", seeds=0)
    >>> [run.target for run in runs]
    ['art_painting', 'cartoon', 'photo', 'sketch']
    >>> runs[0].test.logits.shape, runs[0].classes[:2]
    ((2048, 7), ['dog', 'elephant'])
    >>> [run.training.features.shape[1] for run in load_runs("sentiment3")]
    [384, 384, 384, 384]
    """
    augmentations = list(dict.fromkeys(as_list(augmentations)))
    for augmentation in augmentations:
        check_choice(augmentation, "augmentation", benchmarks.AUGMENTATIONS)
    if names is None:
        names = recorded_benchmarks(profile or "cpu", augmentations, single_source) or ANY
    runs = []
    for name in dict.fromkeys(as_list(names)):
        chosen = profile or _default_profile(name)
        records = [Record.read(path) for path in _required(name, chosen, augmentations, single_source)]
        if benchmarks.is_frozen(chosen):
            runs += heads.runs_of(records[0], chosen, _head_seeds(seeds))
        else:
            runs += _of_seeds([run for record in records for run in images.runs_of(record)], seeds)
    _warn_of_gaps(runs)
    return runs


def recorded_benchmarks(
    profile: str = "cpu", augmentations: str | Sequence[str] = "plain", single_source: bool = False
) -> list[str]:
    """The benchmarks that have such records: the book's in its order, then yours."""
    headers = _headers(profile, as_list(augmentations), single_source).values()
    found = {header["parameters"]["benchmark"] for header in headers}
    return [name for name in benchmarks.BENCHMARKS if name in found] + sorted(found - set(benchmarks.BENCHMARKS))


def fingerprint(name: str, profile: str | None = None) -> str:
    """The hash of the data behind ``load_runs(name, profile)``. It reads only headers."""
    headers = _required(name, profile or _default_profile(name), ["plain"], single_source=False)
    return next(iter(headers.values()))["fingerprint"]


def _default_profile(name: str) -> str:
    profiles = recorded_profiles(name)
    return benchmarks.FROZEN if benchmarks.FROZEN in profiles and "cpu" not in profiles else "cpu"


def recorded_profiles(name: str) -> list[str]:
    """The profiles of which a benchmark has records."""
    experiments = (benchmarks.EXPERIMENT, embeddings.EXPERIMENT)
    headers = [header for each in experiments for header in each.headers("benchmark", benchmark=name).values()]
    return sorted({header["parameters"]["profile"] for header in headers})


def whole_seeds(name: str, profile: str) -> set[int]:
    """The seeds for which a fine-tuning profile has a plain model for every target of a benchmark."""
    headers = _headers(profile, ["plain"], single_source=False, benchmark=name).values()
    missing = _missing((header["parameters"]["seed"], header["parameters"]["target"], header) for header in headers)
    return {seed for seed, targets in missing.items() if not targets}


def _required(name: str, profile: str, augmentations: Sequence[str], single_source: bool) -> dict[Path, Header]:
    if headers := _headers(profile, augmentations, single_source, benchmark=name):
        return headers
    if name in benchmarks.BENCHMARKS or name == ANY:
        require(f"Loading {name}", RECORDS)
    recorded = recorded_benchmarks(profile, augmentations, single_source)
    options = f"--profile {profile}" + " --single-source" * single_source
    options += "".join(f" --augmentation {first}" for first in augmentations[:1] if first != "plain")
    others = [other for other in recorded_profiles(name) if other != profile]
    hint = f" It has records of the profiles {others}." if others else suggestion(name, recorded)
    raise ValueError(
        f"There are no records of {[name]} with {options}; there are of {recorded}.{hint} "
        f"Make them with: ocdlib train BENCHMARK --data PATH {options}"
    )


def _headers(profile: str, augmentations: Sequence[str], single_source: bool, **fixed: str) -> dict[Path, Header]:
    """Where augmentations were trained on different copies of a benchmark, only those on the first one's copy count."""
    if benchmarks.is_frozen(profile):
        if single_source or "plain" not in augmentations:
            raise ValueError(f"The profile {profile} has no augmented or single-source models.")
        return embeddings.EXPERIMENT.headers("benchmark", profile=embeddings.recorded_as(profile), **fixed)
    found, first_copy = {}, dict[str, str]()
    for augmentation in augmentations:
        headers = benchmarks.EXPERIMENT.headers("benchmark", profile=profile, augmentation=augmentation, **fixed)
        for path, header in headers.items():
            task, copy = header["parameters"], header["fingerprint"]
            if ("source" in task) == single_source and first_copy.setdefault(task["benchmark"], copy) == copy:
                found[path] = header
    return found


def _head_seeds(seeds: int | Sequence[int] | None) -> list[int]:
    wanted = [0] if seeds is None else as_list(seeds)
    for seed in wanted:
        check_count(seed, "A seed", 0)
    return sorted(set(map(int, wanted)))


def _of_seeds(runs: list[Run], seeds: int | Sequence[int] | None) -> list[Run]:
    if seeds is None:
        return runs
    wanted, recorded = set(as_list(seeds)), {run.seed for run in runs}
    if not wanted <= recorded:
        raise ValueError(f"{runs[0].benchmark} has the seeds {sorted(recorded)}, and not {sorted(wanted - recorded)}.")
    return [run for run in runs if run.seed in wanted]


def _missing(models: Iterable[tuple[Seed, str, Header]]) -> dict[Seed, set[str]]:
    """The domains that have no model, for each seed. A model is given by its seed, its domain and its header."""
    missing: dict[Seed, set[str]] = {}
    for seed, domain, header in models:
        missing.setdefault(seed, set(header["details"]["domains"])).discard(domain)
    return missing


def _warn_of_gaps(runs: Sequence[Run]) -> None:
    missing = _missing((f"{run.benchmark}, {run.augmentation}, seed {run.seed}", run.model, run.header) for run in runs)
    if gaps := [f"{seed}: {', '.join(sorted(domains))}" for seed, domains in missing.items() if domains]:
        warnings.warn(f"Some runs are not recorded. {'; '.join(gaps)}.", stacklevel=3)
