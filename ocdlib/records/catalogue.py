"""Which benchmarks and models have records, and `load_runs`, which reads them.

Each kind of record has one reader here, a subclass of `Entry`. Finding an entry reads only headers.
"""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any, ClassVar, Self

from ocdlib.core.checks import as_list, check_choice, check_count, suggestion
from ocdlib.core.files import digest
from ocdlib.core.parts import RECORDS, require
from ocdlib.records import benchmarks, fine_tuned, frozen, predictions
from ocdlib.records.run import Run
from ocdlib.records.store import Experiment, Header, Record

ANY = "any benchmark"
Seeds = int | Sequence[int] | None


@dataclass(frozen=True, eq=False)
class Entry(ABC):
    """One recorded model, or one frozen encoder, and the record that holds it. ``keys`` are those of its runs."""

    experiment: ClassVar[Experiment]
    path: Path
    header: Header
    keys: dict[str, Any]

    @property
    def augmentation(self) -> str:
        return self.keys.get("augmentation", "plain")

    @property
    def is_shipped(self) -> bool:
        return self.experiment.is_shipped(self.path)

    @classmethod
    @abstractmethod
    def find(cls, **fixed: str) -> list[Self]:
        """The entries of this kind whose records' parameters include ``fixed``."""

    @abstractmethod
    def is_asked_for(self, profile: str | None, augmentations: Sequence[str] | None, single_source: bool) -> bool:
        """Whether `load_runs` reads this entry when it is given these arguments."""

    @classmethod
    @abstractmethod
    def load(cls, found: Sequence["Entry"], profile: str | None, seeds: Seeds) -> list[Run]:
        """The runs of some entries of this kind, all of one benchmark."""

    @classmethod
    def fingerprint(cls, found: Sequence["Entry"]) -> str:
        """The data alone settles the shipped runs. To any others, a user can add seeds and targets."""
        added = {entry.path: entry.header for entry in found if not entry.is_shipped}
        return digest([*added.values()])[:16] if added else found[0].header["fingerprint"]

    @classmethod
    def resolve_profile(cls, profile: str | None, recorded: Sequence[str]) -> str | None:
        """The profile that a caller means, given those that a benchmark has."""
        if profile:
            return profile
        return benchmarks.FROZEN if benchmarks.FROZEN in recorded and "cpu" not in recorded else "cpu"

    @classmethod
    def explain_absence(cls, name: str, profile: str, augmentations: Sequence[str], single_source: bool) -> str:
        """Why a benchmark has no such runs, and how to get them."""
        if benchmarks.is_frozen(profile) and (single_source or "plain" not in (augmentations or ["plain"])):
            return f"The profile {profile} has no augmented or single-source models."
        if name in benchmarks.BENCHMARKS or name == ANY:
            require(f"Loading {name}", RECORDS)
        options = f"--profile {profile}"
        if single_source:
            options += " --single-source"
        if augmentations and augmentations[0] != "plain":
            options += f" --augmentation {augmentations[0]}"
        if others := [other for other in recorded_profiles(name) if other != profile]:
            hint = f" It has records of the profiles {others}."
        else:
            hint = suggestion(name, {entry.keys["benchmark"] for entry in entries()} - {name})
        recorded = recorded_benchmarks(profile, augmentations, single_source)
        return (
            f"There are no records of {[name]} with {options}; there are of {recorded}.{hint} "
            f"Make them with: ocdlib train BENCHMARK --data PATH {options}"
        )


class FineTunedEntry(Entry):
    """A fine-tuned network. Its record gives a run for each target that it was tested on."""

    experiment = fine_tuned.EXPERIMENT

    @classmethod
    def find(cls, **fixed: str) -> list[Self]:
        headers = cls.experiment.headers("benchmark", "profile", "augmentation", **fixed)
        return [cls(path, header, header["parameters"]) for path, header in headers.items()]

    def is_asked_for(self, profile: str | None, augmentations: Sequence[str] | None, single_source: bool) -> bool:
        return (
            profile == self.keys["profile"]
            and self.augmentation in (augmentations or ["plain"])
            and bool(self.keys.get("source")) == single_source
        )

    @classmethod
    def load(cls, found: Sequence[Entry], profile: str | None, seeds: Seeds) -> list[Run]:
        found = _of_seeds(found, seeds)
        gaps = [
            f"{found[0].keys['benchmark']}, {augmentation}, seed {seed}: {', '.join(sorted(domains))}"
            for (augmentation, seed), domains in _missing_domains(found).items()
            if domains
        ]
        if gaps:
            warnings.warn(f"Some runs are not recorded. {'; '.join(gaps)}.", stacklevel=3)
        return [run for entry in found for run in fine_tuned.runs_of(Record.read(entry.path))]


class FrozenEntry(Entry):
    """The vectors of a frozen encoder, or a table's features. One record serves every head, seed and target."""

    experiment = frozen.EXPERIMENT

    @classmethod
    def find(cls, **fixed: str) -> list[Self]:
        headers = cls.experiment.headers("benchmark", "profile", **fixed)
        return [cls(path, header, header["parameters"]) for path, header in headers.items()]

    def is_asked_for(self, profile: str | None, augmentations: Sequence[str] | None, single_source: bool) -> bool:
        has_profile = frozen.without_head(profile or "") == self.keys["profile"]
        return has_profile and "plain" in (augmentations or ["plain"]) and not single_source

    @classmethod
    def load(cls, found: Sequence[Entry], profile: str | None, seeds: Seeds) -> list[Run]:
        wanted = [0] if seeds is None else as_list(seeds)
        for seed in wanted:
            check_count(seed, "A seed", 0)
        record = Record.read(found[0].path)
        return frozen.runs_of(record, profile or found[0].keys["profile"], sorted(set(map(int, wanted))))

    @classmethod
    def fingerprint(cls, found: Sequence[Entry]) -> str:
        """The data alone settles the heads."""
        return found[0].header["fingerprint"]


class PredictionsEntry(Entry):
    """A model from ``ocdlib record`` or `record_runs`. An argument that is left out stands for all such models."""

    experiment = predictions.EXPERIMENT

    @classmethod
    def find(cls, **fixed: str) -> list[Self]:
        headers = cls.experiment.headers("benchmark", **fixed)
        return [
            cls(path, header, header["parameters"] | model)
            for path, header in sorted(headers.items(), key=lambda item: item[1]["parameters"]["part"])
            for model in header["details"]["models"]
        ]

    def is_asked_for(self, profile: str | None, augmentations: Sequence[str] | None, single_source: bool) -> bool:
        return (
            profile in (None, self.keys["profile"])
            and (augmentations is None or self.augmentation in augmentations)
            and (bool(self.keys.get("source")) or not single_source)
        )

    @classmethod
    def load(cls, found: Sequence[Entry], profile: str | None, seeds: Seeds) -> list[Run]:
        runs = []
        for path, of_record in groupby(_of_seeds(found, seeds), lambda entry: entry.path):
            runs += predictions.runs_of(Record.read(path), [entry.keys for entry in of_record])
        return runs

    @classmethod
    def resolve_profile(cls, profile: str | None, recorded: Sequence[str]) -> str | None:
        """The empty text stands for all models, unless one of them has no name."""
        return profile if profile or profile in recorded else None

    @classmethod
    def explain_absence(cls, name: str, profile: str, augmentations: Sequence[str], single_source: bool) -> str:
        if profile and profile not in (profiles := recorded_profiles(name)):
            return (
                f"{name!r} holds recorded predictions, and none of the profile {profile!r}."
                f"{suggestion(profile, profiles)} Its profiles are {profiles}."
            )
        return f"None of the runs of {name!r} has {'a single source' if single_source else augmentations}."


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
    names : str or sequence of str, default=None
        One benchmark or several. By default, all that have records of ``profile``, or of ``"cpu"``, apart from the
        further benchmarks, which you get by name.
    profile : str, default=None
        Which of a benchmark's models. ``"cpu"`` is the book's fine-tuned ResNet-18. ``"frozen"`` is logistic regression
        on the vectors of a frozen encoder or on a table's features, and ``"frozen,head=trees"`` is boosted trees on
        them. A model in a file that you recorded has the name that the file gives it. By default ``"cpu"`` for a
        benchmark that has such records, and ``"frozen"`` for any other.
    augmentations : str or sequence of str, default=None
        The training variants. One or more of ``"plain"`` (the default), the style augmentations ``"mixstyle"`` and
        ``"dsu"``, and the calibrating losses ``"mixup"``, ``"focal"``, ``"mdca"`` and ``"mbls"``. The runs of these
        losses hold only logits.
    seeds : int or sequence of int, default=None
        Only these seeds. By default, all that are recorded. With ``"frozen"`` the default is 0, and any other seed
        splits the source domains anew. Its heads are fitted and recorded on first use.
    single_source : bool, default=False
        Models that were trained on one domain and validated on others, in place of those trained on all but the target.

    Returns
    -------
    list of Run
        In the order of ``names``.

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
        runs += found[0].load(found, profile, seeds)
    return runs


def entries(**fixed: str) -> list[Entry]:
    """All that is recorded, or with ``benchmark=`` all of one benchmark.

    A name stands for trained models or for recorded predictions, never for both. If a user gave it to one of these
    before ocdlib shipped the other, theirs is found.
    """
    trained: list[Entry] = [*FineTunedEntry.find(**fixed), *FrozenEntry.find(**fixed)]
    recorded: list[Entry] = [*PredictionsEntry.find(**fixed)]
    taken = {entry.keys["benchmark"] for entry in recorded if not entry.is_shipped}
    trained = [entry for entry in trained if not (entry.is_shipped and entry.keys["benchmark"] in taken)]
    taken = {entry.keys["benchmark"] for entry in trained}
    return trained + [entry for entry in recorded if entry.keys["benchmark"] not in taken]


def select(
    name: str, profile: str | None = None, augmentations: Sequence[str] | None = None, single_source: bool = False
) -> list[Entry]:
    """What `load_runs` reads of one benchmark. If there is nothing, an error says what there is."""
    found = entries(benchmark=name)
    known = {*benchmarks.TRAINING_VARIANTS, *(entry.augmentation for entry in found)}
    for augmentation in augmentations or []:
        check_choice(augmentation, "augmentation", sorted(known))
    reader = type(found[0]) if found else FineTunedEntry
    profile = reader.resolve_profile(profile, [entry.keys["profile"] for entry in found])
    chosen = [entry for entry in found if entry.is_asked_for(profile, augmentations, single_source)]
    if not chosen:
        raise ValueError(reader.explain_absence(name, profile or "", augmentations or [], single_source))
    if augmentations:
        chosen.sort(key=lambda entry: augmentations.index(entry.augmentation))
    # Where variants were trained on different copies of the data, only those on the first one's copy count.
    return [entry for entry in chosen if entry.header["fingerprint"] == chosen[0].header["fingerprint"]]


def recorded_benchmarks(
    profile: str = "cpu",
    augmentations: str | Sequence[str] | None = None,
    single_source: bool = False,
    further: bool = False,
) -> list[str]:
    """The benchmarks that have such records: the book's in its order, then yours.

    Those of `benchmarks.FURTHER` are among them only with ``further``.
    """
    wanted = None if augmentations is None else as_list(augmentations)
    found = {entry.keys["benchmark"] for entry in entries() if entry.is_asked_for(profile, wanted, single_source)}
    if not further:
        found -= set(benchmarks.FURTHER)
    return [name for name in benchmarks.BENCHMARKS if name in found] + sorted(found - set(benchmarks.BENCHMARKS))


def recorded_profiles(name: str) -> list[str]:
    """The profiles of which a benchmark has records."""
    return sorted({entry.keys["profile"] for entry in entries(benchmark=name)})


def whole_seeds(name: str, profile: str) -> set[int]:
    """The seeds for which a profile other than ``frozen`` has a plain model for every target of a benchmark."""
    found = [entry for entry in entries(benchmark=name) if entry.is_asked_for(profile, None, single_source=False)]
    return {seed for (_, seed), domains in _missing_domains(found).items() if not domains}


def fingerprint(name: str, profile: str | None = None) -> str:
    """A hash that changes whenever ``load_runs(name, profile)`` would, to tell which runs a derived record is of."""
    found = select(name, profile)
    return found[0].fingerprint(found)


def check_training_data(experiment: Experiment, name: str, profile: str, data: str, redo: bool) -> None:
    """Refuse to train on the data with the fingerprint ``data``, if its name already stands for other data."""
    if PredictionsEntry.find(benchmark=name):
        raise ValueError(f"{name!r} is the name of recorded predictions. Give this data another name.")
    experiment.check_data(data, redo, benchmark=name, profile=profile)


def _of_seeds(found: Sequence[Entry], seeds: Seeds) -> list[Entry]:
    recorded = list(dict.fromkeys(entry.keys["seed"] for entry in found))
    wanted = recorded if seeds is None else as_list(seeds)
    if unknown := [seed for seed in wanted if seed not in recorded]:
        raise ValueError(f"{found[0].keys['benchmark']} has the seeds {recorded}, and not {unknown}.")
    return [entry for entry in found if entry.keys["seed"] in wanted]


def _missing_domains(found: Sequence[Entry]) -> dict[tuple[str, Any], set[str]]:
    """For each variant and seed of some models, the domains that `ocdlib train` has yet to make one for."""
    missing: dict[tuple[str, Any], set[str]] = {}
    for entry in found:
        domains = missing.setdefault(
            (entry.augmentation, entry.keys["seed"]), set(entry.header["details"].get("domains", []))
        )
        domains.discard(entry.keys.get("source") or entry.keys.get("target", ""))
    return missing
