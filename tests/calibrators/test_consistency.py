import pytest
import torch
from torch.distributions import Categorical, kl_divergence

from ocdlib import ConsistencyTemperatureScaling, TemperatureScaling
from ocdlib.calibrators.cts import DIVERGENCES


def loss(temperature, outputs, labels, weights, divergence):
    """The objective as it is written down, in torch."""
    p = Categorical(logits=torch.tensor(outputs.logits) / temperature)
    total = -p.log_prob(torch.tensor(labels)).mean()
    for view, weight in weights.items():
        for g in torch.tensor(outputs.views[view]):
            q = Categorical(logits=g / temperature if divergence == "tempered" else g)
            pair = (q, p) if divergence == "reversed" else (p, q)
            total = total + weight * kl_divergence(*pair).mean() / len(outputs.views[view])
    return total


@pytest.mark.parametrize("divergence", DIVERGENCES)
@pytest.mark.parametrize("weights", [{"style": 0.3, "content": 1.2}, {"style": 0, "content": 0, "partner": 0.6}])
def test_autograd_finds_no_slope_and_no_better_temperature(make_outputs, divergence, weights):
    outputs, labels = make_outputs()
    parameters = {f"{view}_weight": weight for view, weight in weights.items()}
    fitted = ConsistencyTemperatureScaling(divergence=divergence, **parameters).fit(outputs, labels)
    temperature = torch.tensor(fitted.temperature_, dtype=torch.float64, requires_grad=True)
    at_optimum = loss(temperature, outputs, labels, weights, divergence)
    assert abs(torch.autograd.grad(at_optimum, temperature)[0]) < 1e-6
    assert all(at_optimum <= loss(other, outputs, labels, weights, divergence) for other in torch.logspace(-1, 2, 25))


@pytest.mark.parametrize("divergence", DIVERGENCES)
def test_zero_weights_are_temperature_scaling(make_outputs, divergence):
    outputs, labels = make_outputs()
    fitted = ConsistencyTemperatureScaling(0, 0, divergence).fit(outputs.logits, labels)
    assert fitted.temperature_ == pytest.approx(TemperatureScaling().fit(outputs, labels).temperature_, rel=1e-5)


@pytest.mark.parametrize("parameters", [{"style_weight": -1}, {"content_weight": float("nan")}, {"divergence": "kl"}])
def test_a_bad_parameter_is_named(make_outputs, parameters):
    with pytest.raises(ValueError, match=next(iter(parameters))):
        ConsistencyTemperatureScaling(**parameters).fit(*make_outputs())
