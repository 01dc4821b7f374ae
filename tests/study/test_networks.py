import numpy as np
import pytest
import torch

from ocdlib.study.thesis import networks
from ocdlib.study.thesis.networks import NetworkRecipe, squared_mmce, train_alone, train_networks
from ocdlib.tabular.synthetic import make_domains

DATA = make_domains(3, 200, scale=1, mean_range=20, random_state=0)
ROWS = np.random.default_rng(0).permuted(np.tile(np.arange(600), (5, 1)), axis=1)[:, :385]  # A last batch of one.
SEEDS = np.arange(5)


@pytest.mark.parametrize("recipe", [NetworkRecipe(epochs=8, batch_size=64), NetworkRecipe(patience=1, batch_size=128)])
def test_each_member_equals_a_plain_network_trained_alone(recipe, monkeypatch):
    monkeypatch.setattr(networks, "GROUP", 3)
    together = train_networks(DATA.X, DATA.y, ROWS, SEEDS, recipe).predict(DATA.X)
    for member in SEEDS:
        np.testing.assert_allclose(
            together[member], train_alone(DATA.X, DATA.y, ROWS[member], member, recipe), atol=2e-3
        )
    assert abs(together[0] - together[1]).max() > 0.1


def test_squared_mmce_equals_the_sum_over_all_pairs():
    torch.manual_seed(0)
    logits = torch.randn(2, 30, dtype=torch.float64).round(decimals=1).add(0.05).requires_grad_()
    y, domains = torch.randint(2, (2, 30)), torch.randint(2, (2, 30))
    membership = torch.stack([domains == domain for domain in range(3)], dim=1).double()
    found = squared_mmce(logits, y, membership)
    for network in range(2):
        for domain in range(2):
            inside = domains[network] == domain
            p = logits[network, inside].sigmoid()
            confidence = torch.maximum(p, 1 - p)
            residual = ((p > 0.5) == y[network, inside]).double() - confidence
            kernel = torch.exp(-(confidence[:, None] - confidence).abs() / 0.4)
            torch.testing.assert_close(found[network, domain], (residual[:, None] * residual * kernel).mean())
    assert (found[:, 2] == 0).all()


def test_clove_lowers_the_penalty_that_it_adds():
    def penalty(clove):
        recipe = NetworkRecipe((8, 8), epochs=40, patience=40, batch_size=128)
        trained = train_networks(DATA.X, DATA.y, ROWS, SEEDS, recipe, domains=DATA.domains, clove=clove)
        membership = torch.tensor(np.arange(3)[:, None] == DATA.domains).double().expand(5, -1, -1)
        return squared_mmce(torch.tensor(trained.predict(DATA.X)).logit(), torch.tensor(DATA.y), membership).sum()

    assert penalty(30) < 0.7 * penalty(0)
