"""Turn the records of benchmarks into runs."""

import warnings
from collections.abc import Sequence
from itertools import groupby

from ocdlib.core.checks import as_list, check_count
from ocdlib.records import catalogue, heads, images, own_runs
from ocdlib.records.catalogue import Entry
from ocdlib.records.run import Run
from ocdlib.records.store import Record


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
        names = catalogue.recorded_benchmarks(profile or "cpu", wanted, single_source) or catalogue.ANY
    runs = []
    for name in dict.fromkeys(as_list(names)):
        found = catalogue.select(name, profile, wanted, single_source)
        if found[0].experiment == catalogue.FROZEN:
            runs += heads.runs_of(Record.read(found[0].path), profile or found[0].keys["profile"], _head_seeds(seeds))
            continue
        found = _of_seeds(found, seeds)
        _warn_of_gaps(found)
        for path, of_record in groupby(found, lambda entry: entry.path):
            if found[0].experiment == catalogue.OWN_RUNS:
                runs += own_runs.runs_of(Record.read(path), [entry.keys for entry in of_record])
            else:
                runs += images.runs_of(Record.read(path))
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
        for (augmentation, seed), domains in catalogue.missing_domains(found).items()
        if domains
    ]
    if gaps:
        warnings.warn(f"Some runs are not recorded. {'; '.join(gaps)}.", stacklevel=3)
