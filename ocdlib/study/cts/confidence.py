"""The same model, made more or less confident. The printed loss of CTS depends on that, and TS does not."""

from dataclasses import replace

from ocdlib.core.checks import check_number
from ocdlib.core.outputs import Outputs
from ocdlib.evaluation import fit_method
from ocdlib.records.run import Run


def rescaled(run: Run, temperature: float = 1.0) -> Run:
    """The run with its model's last layer multiplied by one factor, at which TS finds ``temperature``.

    At 1 the model is calibrated on its validation data, and above 1 it is over-confident there. No prediction changes,
    and nothing of the target is used. The run's extras are dropped.

    Examples
    --------
    >>> import ocdlib
    >>> run = ocdlib.load_runs("pacs", "paper-short")[0]
    >>> round(fit_method(rescaled(run, 1.25), "ts").temperature_, 2)
    1.25
    """
    check_number(temperature, "temperature", low=0.01)
    factor = temperature / fit_method(run, "ts").temperature_

    def scaled(outputs: Outputs) -> Outputs:
        views = {name: factor * view for name, view in outputs.views.items()}
        return Outputs(factor * outputs.logits, outputs.domains, outputs.features, views, outputs.distances)

    return replace(run, validation=scaled(run.validation), test=scaled(run.test), extras={})
