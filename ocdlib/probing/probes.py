"""Measure, for any classifier, the fields of `Outputs` that calibrators read: features, views and k-NN distances."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.cluster import KMeans
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils._pytree import tree_map_only

from ocdlib.calibrators.shift_aware import STYLE_VIEWS
from ocdlib.core.checks import as_labels, as_logits, refuse_rows
from ocdlib.core.outputs import Outputs
from ocdlib.probing.frozen import Batches, Call, Edit, FrozenModel, Hook, as_call, head_features, layer_name
from ocdlib.probing.inspection import Trace
from ocdlib.probing.perturbations import (
    draw_partners,
    mirroring_harms,
    moved,
    noise_views,
    partner_views,
    restyle,
    style_of,
    to_numpy,
)

IMAGE_VIEWS = (*STYLE_VIEWS.values(), "moved")  # An image's own views, which need no label and no other image.
N_DRAWS = 2
N_STYLES = 3

N_NEIGHBOURS = 10
CHUNK = 256


class BatchMeasurement(NamedTuple):
    """What a model said about one batch, as tensors."""

    scores: Tensor  # The logits, in the model's own shape.
    logits: Tensor
    styles: dict[str, Tensor]  # (n, 2, C) at each stage, and at the layer where styles are swapped.
    features: Tensor | None
    views: dict[str, Tensor]


class Measurement(NamedTuple):
    """What a model said about many batches, as arrays."""

    logits: np.ndarray
    styles: dict[str, np.ndarray]
    features: Any
    views: dict[str, np.ndarray]


@dataclass
class Probe:
    """A model, and what it has to remember of the source domains in order to measure a new input.

    Attributes
    ----------
    layer, stages
        Where styles are swapped, and where distances are measured.
    flip
        Whether a mirrored image keeps its class. If not, the view ``"moved"`` shifts the image instead.
        If None, `fit` finds out.
    forks
        Whether all views of an image can be had from one forward pass, whose batch grows at ``layer``.
    styles, banks
        For each style view, (styles, 2, C). For each distance, the reference images' `unit_vectors`.
    """

    model: FrozenModel
    layer: str | None = None
    flip: bool | None = True
    stages: list[str] = field(default_factory=list)
    forks: bool = False
    styles: dict[str, Tensor] = field(default_factory=dict)
    banks: dict[str, list[Tensor]] = field(default_factory=dict)

    def read(self, call: Call, fields: Collection[str]) -> BatchMeasurement:
        """One batch's logits, and the features and views in ``fields``. This is all torch, and so can be exported."""
        target_styles = {name: self.styles[name] for name in STYLE_VIEWS.values() if name in fields}
        if self.forks and target_styles and "moved" in fields and len(call.tensors) == 1:
            return self._read_forked(call, fields, target_styles)
        own = self._read_once(call, fields, {})
        for name, styles in target_styles.items():
            edits = [{str(self.layer): partial(restyle, style=style[None])} for style in styles]
            own.views[name] = torch.stack([self.model.logits(call, edit) for edit in edits])
        if "moved" in fields:
            own.views["moved"] = self.model.logits(call.with_images(moved(call.images, bool(self.flip))))[None]
        return own

    def describe(self, batches: Batches, fields: Collection[str] = ("features",)) -> Measurement:
        parts = []
        for batch in batches:
            parts.append(tree_map_only(Tensor, to_numpy, self.read(as_call(batch), fields)))
        if not parts:
            raise ValueError("The data has no rows.")
        _, logits, styles, features, views = zip(*parts, strict=True)
        if len(widths := {part.shape[1] for part in logits}) > 1:
            self.model.n_options = max(widths)
        return Measurement(
            as_logits(_joined(logits), "The model's output"),
            {name: np.concatenate([part[name] for part in styles]) for name in styles[0]},
            None if features[0] is None else np.concatenate(features),
            {name: _joined([part[name] for part in views]) for name in views[0]},
        )

    def vectors(self, measured: Measurement | BatchMeasurement) -> list[Tensor]:
        styles = [torch.as_tensor(measured.styles[stage]) for stage in self.stages]
        return unit_vectors(styles, torch.as_tensor(measured.logits))

    def remember(self, name: str, measured: Measurement) -> None:
        """Keep images as those that the distance ``name`` is measured to."""
        self.banks[name] = self.vectors(measured)

    def fit(
        self,
        batches: Batches,
        labels: np.ndarray,
        domains: np.ndarray | None,
        fields: Collection[str],
        rng: np.random.Generator,
        max_references: int | None = None,
    ) -> Outputs:
        """Remember the validation data, and return its outputs with ``fields``."""
        own = self.describe(batches, {"features"} & set(fields))
        labels = as_labels(labels, own.logits.shape)
        styles = own.styles.get(str(self.layer), np.empty(0))
        if self.model.n_options:
            is_absent = np.isneginf(own.logits[np.arange(len(labels)), labels])
            refuse_rows(is_absent, "labels", "names an option that its row does not have", labels)
        in_bank = np.zeros(len(labels), bool)
        if "validation" in fields:
            # A generator of its own, so that the limit changes nothing but the references.
            self.banks["validation"], rows = reservoir_sample([self.vectors(own)], max_references, rng.spawn(1)[0])
            in_bank[rows] = True
        if "domain_styles" in fields:
            means = [styles[domains == name].mean(axis=0) for name in np.unique(np.asarray(domains))]
            self.styles["domain_styles"] = _typical_styles(np.stack(means), rng)
        if "cluster_styles" in fields:
            self.styles["cluster_styles"] = _typical_styles(styles, rng)

        views = self._image_views(batches, set(IMAGE_VIEWS) & set(fields), own.logits, labels)
        partners = np.stack([draw_partners(labels, rng) for _ in range(N_DRAWS)])
        if self.layer and {"style", "content"} & set(fields):
            views |= partner_views(self.model, self.layer, batches, styles, partners)
        if "partner" in fields:
            views["partner"] = own.logits[partners]
        if "noise" in fields:
            views["noise"] = noise_views(self.model, batches, own.logits, labels, rng)
        return Outputs(own.logits, domains, own.features, views, self._distances(own, fields, in_bank))

    def measure(self, batches: Batches, fields: Collection[str]) -> Outputs:
        """The outputs of new inputs. Each one's depend on no other's."""
        own = self.describe(batches, fields)
        distances = self._distances(own, fields, np.zeros(len(own.logits), bool))
        return Outputs(own.logits, None, own.features, own.views, distances)

    def can_fork(self, call: Call) -> bool:
        """Try it. It fails if a connection skips ``layer``, or if the model holds on to the size of its batch."""
        if self.layer is None or len(call.tensors) > 1 or self.model.learning:
            return False
        call = call.rows(slice(2))
        alone = self._read_once(call, (), {})
        try:
            forked = self._read_forked(call, (), {"own": alone.styles[self.layer][:1]})
        except Exception:
            return False
        # In its own style, the first image is itself.
        pairs = [(forked.logits, alone.logits), (forked.views["own"][0, :1], alone.logits[:1])]
        tolerance = 0.02 * float(alone.logits.nan_to_num(0, 0, 0).abs().max())
        return all(ours.shape == theirs.shape and ours.allclose(theirs, 0, tolerance) for ours, theirs in pairs)

    def _image_views(
        self, batches: Batches, names: set[str], logits: np.ndarray, labels: np.ndarray
    ) -> dict[str, np.ndarray]:
        """The views of the validation images, which also decide `flip` if that is None."""
        if not names:
            return {}
        views = replace(self, stages=[], flip=self.flip is not False).describe(batches, names).views
        if self.flip is None and "moved" in names:
            self.flip = not mirroring_harms(logits, views["moved"][0], labels)
            if not self.flip:
                views |= replace(self, stages=[]).describe(batches, {"moved"}).views
        return views

    def _read_once(
        self, call: Call, fields: Collection[str], edits: Mapping[str, Edit], n: Any = None
    ) -> BatchMeasurement:
        """One forward pass. Styles and features are those of the first ``n`` rows of each layer."""
        styles: dict[str, Tensor] = {}
        head_runs: list[tuple[nn.Module, Tensor, Tensor]] = []

        def record(name: str, features: Tensor) -> Tensor | None:
            styles[name] = style_of(features[:n])
            return edits[name](features) if name in edits else None

        recorders = {name: partial(record, name) for name in [*self.stages, self.layer] if name}
        hooks: dict[nn.Module, Hook] = {}
        if "features" in fields and (head := self._head()) is not None:
            hooks[head] = lambda layer, inputs, output: head_runs.append((layer, inputs[0], output))
        scores = self.model.scores(call, recorders, hooks)
        if len(styles) != len(recorders):
            raise ValueError(
                f"The layers {sorted(recorders.keys() - styles.keys())} did not run, as they did in fitting."
            )
        features = self._features(head_runs, scores, styles)[:n] if "features" in fields else None
        return BatchMeasurement(scores, self.model.columns(scores), styles, features, {})

    def _read_forked(
        self, call: Call, fields: Collection[str], target_styles: Mapping[str, Tensor]
    ) -> BatchMeasurement:
        """The images and their moved copies go in together, and the restyled ones join them at ``layer``."""
        images = call.images
        n = images.shape[0]
        styles = [style[None] for name in target_styles for style in target_styles[name]]

        def fork(features: Tensor) -> Tensor:
            own = style_of(features[:n])
            return torch.cat([features[: 2 * n], *(restyle(features[:n], style, own) for style in styles)])

        # A transformer that is being traced may build an attention mask for its batch, so there the batch starts whole.
        is_traced = torch.compiler.is_compiling() or torch.jit.is_tracing()
        placeholders = [images] * len(styles) if is_traced and self.model.channels_last else []
        together = call.with_images(torch.cat([images, moved(images, bool(self.flip)), *placeholders]))
        joint = self._read_once(together, fields, {str(self.layer): fork}, n)
        draws = joint.logits.unflatten(0, (2 + len(styles), n))
        views = dict(zip(target_styles, draws[2:].split([len(each) for each in target_styles.values()]), strict=True))
        return BatchMeasurement(joint.scores[:n], draws[0], joint.styles, joint.features, views | {"moved": draws[1:2]})

    def _head(self) -> nn.Module | None:
        """Where none was found or looked for, it is the last linear layer that the model declares."""
        if self.model.head is not None:
            return self.model.module.get_submodule(self.model.head)
        return [None, *(layer for layer in self.model.module.modules() if isinstance(layer, nn.Linear))][-1]

    def _features(
        self, head_runs: Sequence[tuple[nn.Module, Tensor, Tensor]], scores: Tensor, styles: Mapping[str, Tensor]
    ) -> Tensor:
        """What the head reads or, in a model without one, the channels' means at the last stage."""
        if len(head_runs) == 1 and (self.model.head is not None or head_runs[0][1].ndim == 2):
            return head_features(*head_runs[0], scores)
        if not self.stages:
            raise ValueError(
                "This method reads the input of the model's last linear layer, and there is none that runs once on "
                "one vector a row. Pass method='ts'."
            )
        return styles[self.stages[-1]][:, 0]

    def _distances(self, own: Measurement, fields: Collection[str], in_bank: np.ndarray) -> dict[str, np.ndarray]:
        """``in_bank`` marks the rows that are among the validation references."""
        return {
            name: all_distances(self.vectors(own), [each.cpu() for each in bank], in_bank & (name == "validation"))
            for name, bank in self.banks.items()
            if name in fields
        }


def make_probe(
    model: nn.Module | FrozenModel, example: Call | Tensor, layer: str | None = None, flip: bool | None = True
) -> Probe:
    """A probe of an image model, whose stages are found from a batch of images. So is ``layer``, if not given."""
    frozen = model if isinstance(model, FrozenModel) else FrozenModel(model)
    call = as_call(example)
    trace = Trace(frozen, call)
    if layer is not None:
        trace.check(layer := layer_name(frozen.module, layer))
    stages = trace.stages()
    layer = layer or trace.style_layer(stages)
    stages = stages or ([layer] if layer else [])
    frozen.channels_last = sorted({name for name in [*stages, layer] if name and trace.has_channels_last(name)})
    probe = Probe(frozen, layer, flip, stages)
    probe.forks = probe.can_fork(call)
    return probe


def _joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    """The logits of all batches, (..., n, K). An option that a batch lacks gets -inf."""
    width = max(part.shape[-1] for part in parts)
    absent = [np.full((*part.shape[:-1], width - part.shape[-1]), -np.inf, part.dtype) for part in parts]
    return np.concatenate([np.concatenate(pair, axis=-1) for pair in zip(parts, absent, strict=True)], axis=-2)


def _typical_styles(styles: np.ndarray, rng: np.random.Generator) -> Tensor:
    """The styles themselves if there are at most `N_STYLES`, and otherwise the centres of that many clusters."""
    if len(np.unique(styles, axis=0)) <= N_STYLES:
        return torch.tensor(styles[:N_STYLES])
    clusters = KMeans(N_STYLES, n_init=3, random_state=rng.integers(2**32)).fit(styles.reshape(len(styles), -1))
    return torch.tensor(clusters.cluster_centers_.reshape(N_STYLES, *styles.shape[1:]))


def unit_vectors(styles: Sequence[Tensor], logits: Tensor) -> list[Tensor]:
    """The channels' means at each stage, then the logits, each scaled to length 1."""
    unmasked = torch.where(logits.isinf(), 0, logits.float())
    return [F.normalize(vectors, dim=1) for vectors in (*(style[:, 0] for style in styles), unmasked)]


def neighbour_distances(queries: Sequence[Tensor], bank: Sequence[Tensor], skipped: int = 0) -> Tensor:
    """Squared distances to the tenth nearest vector of the bank (or its last, if it has fewer), (n, stages + 1)."""
    rank = min(N_NEIGHBOURS + skipped, len(bank[0]))
    columns = []
    for vectors, references in zip(queries, bank, strict=True):
        a, b = to_double(vectors), to_double(references)
        squared = (a * a).sum(dim=1, keepdim=True) + (b * b).sum(dim=1) - 2 * a @ b.T
        columns.append(squared.topk(rank, dim=1, largest=False).values[:, -1].clamp(min=0))
    return torch.stack(columns, dim=1)


def all_distances(queries: Sequence[Tensor], bank: Sequence[Tensor], in_bank: np.ndarray) -> np.ndarray:
    """`neighbour_distances` of any number of rows. A row that is in the bank does not count as its own neighbour."""
    distances = np.empty((len(in_bank), len(bank)))
    for skipped in (0, 1):
        rows = np.flatnonzero(in_bank == skipped)
        for start in range(0, len(rows), CHUNK):
            chunk = rows[start : start + CHUNK]
            distances[chunk] = neighbour_distances([each[chunk] for each in queries], bank, skipped).numpy()
    return distances


def reservoir_sample(
    parts: Iterable[list[Tensor]], limit: int | None, rng: np.random.Generator
) -> tuple[list[Tensor], np.ndarray]:
    """At most ``limit`` random rows of a stream of unit vectors, and their positions in it. No more are ever held."""
    kept: list[list[Tensor]] = []
    random_keys = np.empty(0)
    rows = np.empty(0, int)
    n_seen = 0
    for part in parts:
        kept.append(part)
        rows = np.r_[rows, n_seen : n_seen + len(part[0])]
        n_seen += len(part[0])
        random_keys = np.r_[random_keys, rng.random(len(part[0]))]
        if limit is not None and len(rows) > limit:
            drawn = np.sort(random_keys.argsort()[:limit])
            kept = [[torch.cat(stage)[drawn] for stage in zip(*kept, strict=True)]]
            random_keys, rows = random_keys[drawn], rows[drawn]
    return [torch.cat(stage) for stage in zip(*kept, strict=True)], rows


def to_double(tensor: Tensor) -> Tensor:
    """In float64, which Apple's GPUs lack. Near neighbours differ by less than float32 can subtract."""
    return tensor.to(torch.float32 if tensor.device.type == "mps" else torch.float64)
