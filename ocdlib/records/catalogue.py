"""Which benchmarks and models have records, and whether a name is free for new data. This reads only headers."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

from ocdlib.core.checks import as_list, check_choice, check_count, suggestion
from ocdlib.core.files import digest
from ocdlib.core.parts import RECORDS, require
from ocdlib.records import benchmarks, fine_tuned, frozen, predictions
from ocdlib.records.run import Run
from ocdlib.records.store import Experiment, Header, Record

FINE_TUNED, FROZEN, OWN_RUNS = benchmarks.EXPERIMENT, frozen.EXPERIMENT, predictions.EXPERIMENT
ANY = "any benchmark"


@dataclass(frozen=True, eq=False)
class Entry:
    """One recorded model, or one frozen encoder, and the record that holds it. ``keys`` are those of its runs."""

    experiment: Experiment
    path: Path
    header: Header
    keys: dict[str, Any]

    def is_asked_for(self, profile: str | None, augmentations: Sequence[str] | None, single_source: bool) -> bool:
        """What is left open stands for all of a user's own runs, but only for the plain ones of `ocdlib train`."""
        augmentation, has_source = self.keys.get("augmentation", "plain"), bool(self.keys.get("source"))
        if self.experiment == OWN_RUNS:
            has_augmentation = augmentations is None or augmentation in augmentations
            return profile in (None, self.keys["profile"]) and has_augmentation and (has_source or not single_source)
        recorded_as = frozen.recorded_as(profile) if profile and self.experiment == FROZEN else profile
        has_augmentation = augmentation in (augmentations or ["plain"])
        return recorded_as == self.keys["profile"] and has_augmentation and has_source == single_source


def entries(**fixed: str) -> list[Entry]:
    """All that is recorded, or with ``benchmark=`` all of one benchmark."""
    found = [
        Entry(experiment, path, header, header["parameters"])
        for experiment, data in {FINE_TUNED: ["profile", "augmentation"], FROZEN: ["profile"]}.items()
        for path, header in experiment.headers("benchmark", *data, **fixed).items()
    ]
    parts = sorted(OWN_RUNS.headers("benchmark", **fixed).items(), key=lambda item: item[1]["parameters"]["part"])
    trained = {entry.keys["benchmark"] for entry in found}
    for path, header in parts:
        if header["parameters"]["benchmark"] in trained:  # A user gave their data this name before we shipped ours.
            continue
        found += [Entry(OWN_RUNS, path, header, header["parameters"] | model) for model in header["details"]["models"]]
    return found


def select(
    name: str, profile: str | None = None, augmentations: Sequence[str] | None = None, single_source: bool = False
) -> list[Entry]:
    """What `load_runs` reads of one benchmark. If there is nothing, an error says what there is."""
    found = entries(benchmark=name)
    known = {*benchmarks.TRAINING_VARIANTS, *(entry.keys.get("augmentation", "plain") for entry in found)}
    for augmentation in augmentations or []:
        check_choice(augmentation, "augmentation", sorted(known))
    profiles = sorted({entry.keys["profile"] for entry in found})
    if are_own := any(entry.experiment == OWN_RUNS for entry in found):
        profile = profile if profile or profile in profiles else None
    elif not profile:
        profile = benchmarks.FROZEN if benchmarks.FROZEN in profiles and "cpu" not in profiles else "cpu"
    chosen = [entry for entry in found if entry.is_asked_for(profile, augmentations, single_source)]
    if not chosen:
        explain = _explain_own if are_own else _explain_trained
        raise ValueError(explain(name, profile or "", augmentations or [], single_source))
    if augmentations:
        chosen.sort(key=lambda entry: augmentations.index(entry.keys.get("augmentation", "plain")))
    # Where augmentations were trained on different copies of the data, only those on the first one's copy count.
    return [entry for entry in chosen if entry.header["fingerprint"] == chosen[0].header["fingerprint"]]


def recorded_benchmarks(
    profile: str = "cpu",
    augmentations: str | Sequence[str] | None = None,
    single_source: bool = False,
    further: bool = False,
) -> list[str]:
    """The benchmarks that have such records: the book's in its order, then yours.

    The leaderboard's further benchmarks, `benchmarks.FURTHER`, are among them only with ``further``.
    """
    wanted = None if augmentations is None else as_list(augmentations)
    found = {entry.keys["benchmark"] for entry in entries() if entry.is_asked_for(profile, wanted, single_source)}
    found -= set() if further else set(benchmarks.FURTHER)
    return [name for name in benchmarks.BENCHMARKS if name in found] + sorted(found - set(benchmarks.BENCHMARKS))


def recorded_profiles(name: str) -> list[str]:
    """The profiles of which a benchmark has records."""
    return sorted({entry.keys["profile"] for entry in entries(benchmark=name)})


def missing_domains(found: Sequence[Entry]) -> dict[tuple[str, Any], set[str]]:
    """For each augmentation and seed of some models, the domains that `ocdlib train` has yet to make one for."""
    missing: dict[tuple[str, Any], set[str]] = {}
    for entry in found:
        keys, domains = entry.keys, entry.header["details"].get("domains", [])
        missing.setdefault((keys["augmentation"], keys["seed"]), set(domains)).discard(
            keys.get("source") or keys.get("target", "")
        )
    return missing


def whole_seeds(name: str, profile: str) -> set[int]:
    """The seeds for which a profile other than ``frozen`` has a plain model for every target of a benchmark."""
    found = [entry for entry in entries(benchmark=name) if entry.is_asked_for(profile, None, single_source=False)]
    return {seed for (_, seed), domains in missing_domains(found).items() if not domains}


def fingerprint(name: str, profile: str | None = None) -> str:
    """A hash that changes whenever ``load_runs(name, profile)`` would, to tell which runs a derived record is of.

    The data alone settles the shipped runs and the heads. To any other runs, a user can add seeds and targets.
    """
    found = select(name, profile)
    added = {entry.path: entry.header for entry in found if not entry.experiment.is_shipped(entry.path)}
    return (
        found[0].header["fingerprint"] if not added or found[0].experiment == FROZEN else digest([*added.values()])[:16]
    )


def check_training_data(experiment: Experiment, name: str, profile: str, data: str, redo: bool) -> None:
    """Refuse to train on the data with the fingerprint ``data``, if its name already stands for other data."""
    if OWN_RUNS.headers("benchmark", benchmark=name):
        raise ValueError(f"{name!r} is the name of recorded predictions. Give this data another name.")
    experiment.check_data(data, redo, benchmark=name, profile=profile)


def _explain_own(name: str, profile: str, augmentations: Sequence[str], single_source: bool) -> str:
    if profile and profile not in (profiles := recorded_profiles(name)):
        return (
            f"{name!r} holds recorded predictions, and none of the profile {profile!r}."
            f"{suggestion(profile, profiles)} Its profiles are {profiles}."
        )
    return f"None of the runs of {name!r} has {'a single source' if single_source else augmentations}."


def _explain_trained(name: str, profile: str, augmentations: Sequence[str], single_source: bool) -> str:
    if benchmarks.is_frozen(profile) and (single_source or "plain" not in (augmentations or ["plain"])):
        return f"The profile {profile} has no augmented or single-source models."
    if name in benchmarks.BENCHMARKS or name == ANY:
        require(f"Loading {name}", RECORDS)
    recorded = recorded_benchmarks(profile, augmentations, single_source)
    options = f"--profile {profile}" + " --single-source" * single_source
    options += "".join(f" --augmentation {first}" for first in augmentations[:1] if first != "plain")
    others = [other for other in recorded_profiles(name) if other != profile]
    known = {entry.keys["benchmark"] for entry in entries()} - {name}
    hint = f" It has records of the profiles {others}." if others else suggestion(name, known)
    return (
        f"There are no records of {[name]} with {options}; there are of {recorded}.{hint} "
        f"Make them with: ocdlib train BENCHMARK --data PATH {options}"
    )


def load_runs(
    names: str | Sequence[str] | None = None,
    profile: str | None = None,
    augmentations: str | Sequence[str] | None = None,
    *,
    seeds: int | Sequence[int] | None = None,
    single_source: bool = False,
) -> list[Run]:
    """The recorded runs of some benchmarks: one for each target domain and seed. It needs no data and no network.

    Your own benchmarks count too, from ``ocdlib train``, ``ocdlib record`` and `record_runs`. Of the last two, you get
    every run unless you ask for fewer. A warning names the targets that ``ocdlib train`` has yet to make for a seed.

    Parameters
    ----------
    names
        One benchmark or several. By default, all that have records of ``profile``, or of ``"cpu"``, apart from the
        leaderboard's further benchmarks, which you get by name.
    profile
        How the models were trained. ``"cpu"`` is the book's fine-tuned ResNet-18. ``"frozen"`` is logistic regression
        on the vectors of a frozen encoder or on a table's features, and ``"frozen,head=trees"`` is boosted trees on
        them. By default ``"cpu"`` for a benchmark that has such records, and ``"frozen"`` for any other. Each
        model of a file that you recorded is a profile.
    augmentations
        What was added to the training. One or more of ``"plain"`` (nothing, the default), the changes of style
        ``"mixstyle"`` and ``"dsu"``, and the losses ``"mixup"``, ``"focal"``, ``"mdca"`` and ``"mbls"``. The runs of
        these losses hold only logits.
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
    wanted = None if augmentations is None else as_list(augmentations)
    if names is None:
        names = recorded_benchmarks(profile or "cpu", wanted, single_source) or ANY
    runs = []
    for name in dict.fromkeys(as_list(names)):
        found = select(name, profile, wanted, single_source)
        if found[0].experiment == FROZEN:
            runs += frozen.runs_of(Record.read(found[0].path), profile or found[0].keys["profile"], _head_seeds(seeds))
            continue
        found = _of_seeds(found, seeds)
        _warn_of_gaps(found)
        for path, of_record in groupby(found, lambda entry: entry.path):
            if found[0].experiment == OWN_RUNS:
                runs += predictions.runs_of(Record.read(path), [entry.keys for entry in of_record])
            else:
                runs += fine_tuned.runs_of(Record.read(path))
    return runs


def _head_seeds(seeds: int | Sequence[int] | None) -> list[int]:
    wanted = [0] if seeds is None else as_list(seeds)
    for seed in wanted:
        check_count(seed, "A seed", 0)
    return sorted(set(map(int, wanted)))


def _of_seeds(found: list[Entry], seeds: int | Sequence[int] | None) -> list[Entry]:
    recorded = list(dict.fromkeys(entry.keys["seed"] for entry in found))
    wanted = recorded if seeds is None else as_list(seeds)
    if unknown := [seed for seed in wanted if seed not in recorded]:
        raise ValueError(f"{found[0].keys['benchmark']} has the seeds {recorded}, and not {unknown}.")
    return [entry for entry in found if entry.keys["seed"] in wanted]


def _warn_of_gaps(found: list[Entry]) -> None:
    gaps = [
        f"{found[0].keys['benchmark']}, {augmentation}, seed {seed}: {', '.join(sorted(domains))}"
        for (augmentation, seed), domains in missing_domains(found).items()
        if domains
    ]
    if gaps:
        warnings.warn(f"Some runs are not recorded. {'; '.join(gaps)}.", stacklevel=3)
