"""Many copies of the thesis's small network, trained at once as one batched model.

A network is batch norm, dropout, two ReLU layers, layer norm and one output, with Keras's defaults. Each is one row
of a weight matrix, and sees its own training rows. All share the order of positions within those rows and the dropout
masks, so a network's result does not depend on which others train beside it.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ocdlib.core.parts import require

require("Training the thesis's networks", "torch")

import torch
from torch import Tensor, nn
from torch.nn import functional as F

DROPOUT = 0.2
NORM_EPSILON = 1e-3
NORM_MOMENTUM = 0.01
LEARNING_RATE = 1e-3
DECAY = 0.9
RMS_EPSILON = 1e-7
KERNEL_WIDTH = 0.4
GROUP = 200  # Networks at a time. More would outgrow the processor's cache.


@dataclass(frozen=True)
class NetworkRecipe:
    """Training stops when the training loss has not improved for ``patience`` epochs."""

    hidden: tuple[int, int] = (2, 4)
    epochs: int = 50
    patience: int = 3
    batch_size: int = 512

    def shapes(self, n_features: int) -> list[tuple[int, int]]:
        """The weight and the bias of batch norm, the two hidden layers, layer norm and the output."""
        d = n_features
        a, b = self.hidden
        return [(d, 1), (d, 1), (a, d), (a, 1), (b, a), (b, 1), (b, 1), (b, 1), (1, b), (1, 1)]

    def initial_weights(self, n_features: int, seed: int) -> Tensor:
        rng = np.random.default_rng(seed)
        parts = [np.zeros(shape) for shape in self.shapes(n_features)]
        for norm in (0, 6):
            parts[norm] += 1
        for dense in (2, 4, 8):
            parts[dense] += rng.uniform(-1, 1, parts[dense].shape) * np.sqrt(6 / sum(parts[dense].shape))
        return torch.tensor(np.concatenate(parts, axis=None), dtype=torch.float32)

    def batches(self, n_rows: int, n_features: int, rng: np.random.Generator) -> Iterator[tuple[Tensor, Tensor]]:
        """One epoch: each batch's positions, and its dropout mask (features, rows)."""
        order = torch.from_numpy(rng.permutation(n_rows))
        masks = torch.from_numpy(rng.random((n_features, n_rows)) >= DROPOUT) / (1 - DROPOUT)
        for start in range(0, n_rows - 1, self.batch_size):  # Batch norm cannot use a last batch of one.
            yield order[start : start + self.batch_size], masks[:, start : start + self.batch_size]


@dataclass(frozen=True)
class Networks:
    """Trained networks. ``statistics`` holds batch norm's running mean and variance, (2, networks, features)."""

    recipe: NetworkRecipe
    weights: Tensor
    statistics: Tensor

    def predict(self, X: np.ndarray) -> np.ndarray:
        """Each network's probability of class 1, (networks, rows)."""
        logits = [
            _forward(self.recipe, self.weights, self.statistics, chunk.expand(len(self.weights), -1, -1))
            for chunk in torch.tensor(X.T, dtype=torch.float32).split(512, dim=1)
        ]
        return torch.cat(logits, dim=1).double().sigmoid().numpy()


def train_networks(
    X: np.ndarray,
    y: np.ndarray,
    rows: np.ndarray,
    seeds: np.ndarray,
    recipe: NetworkRecipe,
    *,
    domains: np.ndarray | None = None,
    clove: float = 0.0,
    random_state: int = 0,
) -> Networks:
    """Train one network on each row of ``rows`` (networks, training rows), from the weights that its seed gives.

    ``clove`` is the weight of CLOvE (Wald et al. 2021): the sum over ``domains`` of the squared MMCE in each batch.
    """
    membership = None
    if clove:
        if domains is None:
            raise ValueError("CLOvE needs the domain of each row.")
        membership = torch.tensor(np.unique(domains)[:, None] == domains, dtype=torch.float32)
    data = _Data(torch.tensor(X.T.copy(), dtype=torch.float32), torch.tensor(y, dtype=torch.float32), membership, clove)
    groups = [
        _train_group(
            data, torch.tensor(rows[start : start + GROUP]), seeds[start : start + GROUP], recipe, random_state
        )
        for start in range(0, len(seeds), GROUP)
    ]
    weights, statistics = zip(*groups, strict=True)
    return Networks(recipe, torch.cat(weights), torch.cat(statistics, dim=1))


def squared_mmce(logits: Tensor, y: Tensor, membership: Tensor) -> Tensor:
    """The squared maximum mean calibration error (Kumar et al. 2018) of each domain, (networks, domains).

    ``logits`` and ``y`` are (networks, rows), and ``membership`` is (networks, domains, rows). In sorted order the
    Laplace kernel factors, so a running sum replaces the matrix of all pairs.
    """
    confidence, order = logits.abs().sigmoid().sort(dim=1)
    residual = ((logits > 0) == y).gather(1, order).to(logits.dtype) - confidence
    residual = residual[:, None] * membership.gather(2, order[:, None].expand_as(membership))
    growth = (confidence[:, None] / KERNEL_WIDTH).exp()
    pairs = residual * (2 * (residual * growth).cumsum(dim=2) / growth - residual)
    return pairs.sum(dim=2) / membership.sum(dim=2).clamp(min=1).square()


@dataclass(frozen=True)
class _Data:
    columns: Tensor  # (features, rows)
    y: Tensor
    membership: Tensor | None  # (domains, rows)
    clove: float

    def losses(self, logits: Tensor, rows: Tensor) -> Tensor:
        y = self.y.take(rows)
        loss = F.binary_cross_entropy_with_logits(logits, y, reduction="none").mean(dim=1)
        if self.membership is None:
            return loss
        return loss + self.clove * squared_mmce(logits, y, _columns(self.membership, rows)).sum(dim=1)


def _columns(table: Tensor, rows: Tensor) -> Tensor:
    """Each network's rows of ``table`` (columns, all rows), as (networks, columns, rows)."""
    return table.expand(len(rows), -1, -1).gather(2, rows[:, None].expand(-1, len(table), -1))


def _train_group(
    data: _Data, rows: Tensor, seeds: np.ndarray, recipe: NetworkRecipe, random_state: int
) -> tuple[Tensor, Tensor]:
    n_features = len(data.columns)
    n_networks = len(seeds)
    rng = np.random.default_rng(random_state)
    all_weights = torch.stack([recipe.initial_weights(n_features, seed) for seed in seeds])
    all_squares = torch.zeros_like(all_weights)
    all_statistics = torch.stack([torch.zeros(n_networks, n_features), torch.ones(n_networks, n_features)])
    best = torch.full((n_networks,), torch.inf)
    stale = torch.zeros(n_networks)

    for _ in range(recipe.epochs):
        if not (active := stale < recipe.patience).any():
            break
        weights = all_weights[active].requires_grad_()
        squares = all_squares[active]
        own_rows = rows[active]
        statistics = all_statistics[:, active].contiguous()
        total = torch.zeros(len(weights))
        for positions, mask in recipe.batches(rows.shape[1], n_features, rng):
            batch = own_rows.gather(1, positions.expand(len(weights), -1))
            losses = data.losses(_forward(recipe, weights, statistics, _columns(data.columns, batch), mask), batch)
            (gradient,) = torch.autograd.grad(losses.sum(), weights)
            with torch.no_grad():
                squares.lerp_(gradient.square(), 1 - DECAY)
                weights -= LEARNING_RATE * gradient / (squares.sqrt() + RMS_EPSILON)
                total += losses * len(positions)
        all_weights[active] = weights.detach()
        all_squares[active] = squares
        all_statistics[:, active] = statistics
        stale[active] = torch.where(total < best[active], 0, stale[active] + 1)
        best[active] = torch.minimum(best[active], total)
    return all_weights, all_statistics


def _forward(
    recipe: NetworkRecipe, weights: Tensor, statistics: Tensor, x: Tensor, mask: Tensor | None = None
) -> Tensor:
    """Logits (networks, rows) for ``x`` (networks, features, rows). With a dropout mask this is a training step."""
    shapes = recipe.shapes(x.shape[1])
    parts = weights.split([height * width for height, width in shapes], dim=1)
    gain, shift, w1, b1, w2, b2, gain2, shift2, w3, b3 = (p.view(-1, *s) for p, s in zip(parts, shapes, strict=True))
    mean, variance = statistics.flatten(1)
    channels = x.flatten(0, 1)[None]
    training = mask is not None
    x = F.batch_norm(
        channels, mean, variance, gain.flatten(), shift.flatten(), training, NORM_MOMENTUM, NORM_EPSILON
    ).view(x.shape)
    hidden = torch.baddbmm(b1, w1, x if mask is None else x * mask).relu_()
    hidden = torch.baddbmm(b2, w2, hidden).relu_()
    # Layer norm's gain and shift fold into the output layer, and its division waits until one number is left.
    hidden = hidden - hidden.mean(dim=1, keepdim=True)
    spread = ((hidden * hidden).mean(dim=1) + NORM_EPSILON).rsqrt()
    return torch.addcmul((w3 @ shift2 + b3)[:, 0], torch.bmm(w3 * gain2.mT, hidden)[:, 0], spread)


def train_alone(
    X: np.ndarray, y: np.ndarray, rows: np.ndarray, seed: int, recipe: NetworkRecipe, random_state: int = 0
) -> np.ndarray:
    """One network in ordinary PyTorch, which the batched model is checked and timed against.

    It trains on ``rows`` with the same random draws, and returns P(class 1) for all of ``X``.
    """
    inputs = torch.tensor(X, dtype=torch.float32)
    labels = torch.tensor(y, dtype=torch.float32)
    n_features = X.shape[1]
    a, b = recipe.hidden
    norm = nn.BatchNorm1d(n_features, NORM_EPSILON, NORM_MOMENTUM)
    hidden = [nn.Linear(n_features, a), nn.ReLU(), nn.Linear(a, b), nn.ReLU()]
    model = nn.Sequential(norm, *hidden, nn.LayerNorm(b, NORM_EPSILON), nn.Linear(b, 1), nn.Flatten(0))
    after_dropout = model[1:]
    nn.utils.vector_to_parameters(recipe.initial_weights(n_features, seed), model.parameters())
    optimizer = torch.optim.RMSprop(model.parameters(), LEARNING_RATE, DECAY, RMS_EPSILON)
    rng = np.random.default_rng(random_state)
    own_rows = torch.tensor(rows)
    history = []

    for epoch in range(recipe.epochs):
        history.append(0.0)
        for positions, mask in recipe.batches(len(rows), n_features, rng):
            batch = own_rows[positions]
            logits = after_dropout(norm(inputs[batch]) * mask.T)
            loss = nn.functional.binary_cross_entropy_with_logits(logits, labels[batch])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            history[-1] += loss.item() * len(batch)
        if epoch - np.argmin(history) >= recipe.patience:
            break
    with torch.no_grad():
        return model.eval()(inputs).double().sigmoid().numpy()
