"""Measure, for any image classifier, the fields of `Outputs` that calibrators read."""

from collections import defaultdict
from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from sklearn.cluster import KMeans
from torch import Tensor, nn
from torch.nn import functional as F

from ocdlib.calibrators.shift_aware import STYLE_VIEWS
from ocdlib.checks import as_labels, as_logits
from ocdlib.outputs import Outputs
from ocdlib.vision.frozen import run
from ocdlib.vision.perturbations import Batches, draw_partners, noise_views, partner_views, restyled, to_numpy
from ocdlib.vision.styles import style_of

IMAGE_VIEWS = (*STYLE_VIEWS.values(), "moved")  # An image's own views, which need no label and no other image.
NEED_A_LAYER = {"style", "content", *STYLE_VIEWS.values()}
NEED_STAGES = {"features", "train", "validation"}
N_DRAWS = 2
N_STYLES = 3  # With the image itself and its flip, that makes five forward passes.
NEIGHBOUR = 10
SHIFT = 1 / 12  # Of the image's side.
CHUNK = 256


class Description(NamedTuple):
    """What one plain forward pass tells of some images."""

    logits: np.ndarray
    styles: dict[str, np.ndarray]  # (n, 2, C) at each stage, and at the layer where styles are swapped.
    stages: list[str]
    head_inputs: np.ndarray | None

    @property
    def features(self) -> np.ndarray:
        """What the last linear layer reads or, in a model without one, the spatial means of the last stage."""
        return self.styles[self.stages[-1]][:, 0] if self.head_inputs is None else self.head_inputs

    def unit_vectors(self) -> list[np.ndarray]:
        """The spatial means at each stage, then the logits, each scaled to length 1."""
        vectors = [*(self.styles[stage][:, 0] for stage in self.stages), np.nan_to_num(self.logits, neginf=0)]
        return [each / np.maximum(np.linalg.norm(each, axis=1, keepdims=True), 1e-12) for each in vectors]


@dataclass
class Probe:
    """A model, and what it has to remember of the source domains in order to measure a new image.

    ``flip`` says whether a mirrored image keeps its class. If not, the view ``"moved"`` shifts the image instead.
    """

    model: nn.Module
    layer: str | None
    flip: bool
    stages: list[str]  # From `find_stages`.
    styles: dict[str, np.ndarray] = field(default_factory=dict)  # For each style view, (styles, 2, C).
    banks: dict[str, list[np.ndarray]] = field(default_factory=dict)  # For each distance, unit vectors by stage.

    def describe(self, batches: Batches) -> Description:
        read: list[np.ndarray] = []
        styles = defaultdict(list)

        def note(name: str, features: Tensor) -> Tensor:
            styles[name].append(to_numpy(style_of(features)))
            return features

        notes = {name: partial(note, name) for name in {*self.stages, self.layer} if name}
        heads = [module for module in self.model.modules() if isinstance(module, nn.Linear)] if self.stages else []
        with ExitStack() as hooks:
            if heads:
                hooks.enter_context(heads[-1].register_forward_pre_hook(lambda _, x: read.append(to_numpy(x[0]))))
            logits = [to_numpy(run(self.model, images, notes)) for images in batches]
        if not logits:
            raise ValueError("The data has no images.")
        is_head = [part.shape[:-1] for part in read] == [part.shape[:-1] for part in logits]
        return Description(
            as_logits(np.concatenate(logits), "The model's output"),
            {name: np.concatenate(parts) for name, parts in styles.items()},
            self.stages,
            np.concatenate(read) if is_head else None,
        )

    def remember(self, name: str, described: Description) -> None:
        """Keep images as those that the distance ``name`` is measured to."""
        self.banks[name] = described.unit_vectors()

    def fit(
        self,
        batches: Batches,
        labels: np.ndarray,
        domains: np.ndarray | None,
        fields: Collection[str],
        rng: np.random.Generator,
    ) -> Outputs:
        """Remember the validation images, and return their outputs with ``fields``."""
        own = self.describe(batches)
        labels, styles = as_labels(labels, own.logits.shape), own.styles.get(str(self.layer), np.empty(0))
        if NEED_STAGES & set(fields) and not self.stages:
            raise ValueError(
                "This method reads feature maps, (images, channels, height, width), but no layer gives one."
            )
        if "validation" in fields:
            self.remember("validation", own)
        if "domain_styles" in fields:
            means = [styles[domains == name].mean(axis=0) for name in np.unique(np.asarray(domains))]
            self.styles["domain_styles"] = _typical_styles(np.stack(means), rng)
        if "cluster_styles" in fields:
            self.styles["cluster_styles"] = _typical_styles(styles, rng)

        views: dict[str, np.ndarray] = {}
        partners = np.stack([draw_partners(labels, rng) for _ in range(N_DRAWS)])
        if self.layer and {"style", "content"} & set(fields):
            views |= partner_views(self.model, self.layer, batches, styles, partners)
        if "partner" in fields:
            views["partner"] = own.logits[partners]
        if "noise" in fields:
            views["noise"] = noise_views(self.model, batches, own.logits, labels, rng)
        outputs = self._outputs(batches, own, fields, are_validation=True)
        return Outputs(outputs.logits, domains, outputs.features, outputs.views | views, outputs.distances)

    def measure(self, batches: Batches, fields: Collection[str]) -> Outputs:
        """The outputs of new images. Each image's depend on no other's."""
        return self._outputs(batches, self.describe(batches), fields, are_validation=False)

    def _outputs(self, batches: Batches, own: Description, fields: Collection[str], are_validation: bool) -> Outputs:
        views = {
            name: np.concatenate([self._view(name, images) for images in batches], axis=1)
            for name in IMAGE_VIEWS
            if name in fields
        }
        distances = {
            name: _distances(own.unit_vectors(), bank, skip_self=are_validation and name == "validation")
            for name, bank in self.banks.items()
            if name in fields
        }
        return Outputs(own.logits, None, own.features if "features" in fields else None, views, distances)

    def _view(self, name: str, images: Tensor) -> np.ndarray:
        if name == "moved":
            return to_numpy(run(self.model, images.flip(3) if self.flip else _shifted(images)))[None]
        return np.stack([restyled(self.model, str(self.layer), images, style[None]) for style in self.styles[name]])


def _shifted(images: Tensor) -> Tensor:
    height, width = images.shape[2:]
    down, right = (max(1, int(SHIFT * side)) for side in (height, width))
    return F.pad(images, [right, 0, down, 0], mode="replicate")[..., :height, :width]


def _typical_styles(styles: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The styles themselves if there are at most `N_STYLES`, and otherwise the centres of that many clusters."""
    if len(np.unique(styles, axis=0)) <= N_STYLES:
        return styles[:N_STYLES]
    clusters = KMeans(N_STYLES, n_init=3, random_state=rng.integers(2**32)).fit(styles.reshape(len(styles), -1))
    return clusters.cluster_centers_.reshape(N_STYLES, *styles.shape[1:])


def _distances(queries: list[np.ndarray], bank: list[np.ndarray], skip_self: bool) -> np.ndarray:
    """Squared distances to the tenth nearest vector of the bank (or its last, if it has fewer), (n, stages + 1)."""
    rank = min(NEIGHBOUR + skip_self, len(bank[0]))  # A vector of the bank is its own nearest neighbour.
    columns = []
    for vectors, references in zip(queries, bank, strict=True):
        # float64, because near neighbours at early layers differ by less than float32 can subtract.
        others = torch.from_numpy(references).double()
        chunks = torch.from_numpy(vectors).double().split(CHUNK)
        columns.append(torch.cat([torch.cdist(chunk, others).kthvalue(rank).values for chunk in chunks]).square())
    return torch.stack(columns, dim=1).numpy()
