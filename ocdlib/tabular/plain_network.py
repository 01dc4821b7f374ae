"""One of the thesis's networks in ordinary PyTorch: what the batched model is checked and timed against."""

import numpy as np
import torch
from torch import nn

from ocdlib.tabular import networks
from ocdlib.tabular.networks import NetworkRecipe


def train_alone(
    X: np.ndarray, y: np.ndarray, rows: np.ndarray, seed: int, recipe: NetworkRecipe, random_state: int = 0
) -> np.ndarray:
    """Train on ``rows`` with the same random draws as the batched model, and return P(class 1) for all of ``X``."""
    inputs, labels = torch.tensor(X, dtype=torch.float32), torch.tensor(y, dtype=torch.float32)
    n_features, (a, b) = X.shape[1], recipe.hidden
    norm = nn.BatchNorm1d(n_features, networks.NORM_EPSILON, networks.NORM_MOMENTUM)
    hidden = [nn.Linear(n_features, a), nn.ReLU(), nn.Linear(a, b), nn.ReLU()]
    model = nn.Sequential(norm, *hidden, nn.LayerNorm(b, networks.NORM_EPSILON), nn.Linear(b, 1), nn.Flatten(0))
    after_dropout = model[1:]
    nn.utils.vector_to_parameters(recipe.initial_weights(n_features, seed), model.parameters())
    optimizer = torch.optim.RMSprop(model.parameters(), networks.LEARNING_RATE, networks.DECAY, networks.RMS_EPSILON)
    rng, own_rows, history = np.random.default_rng(random_state), torch.tensor(rows), []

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
