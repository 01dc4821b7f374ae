"""The calibrators, one family a file. A file that ends with ``METHODS`` enters them in the registry.

What all share
    base (the contract), method and registry (ids), solver and caution (the fit of T), saving and upgrades
The recommended ones
    auto, with shift_aware and settling; few_labels, with priors and posterior
Around a scikit-learn classifier
    cross_domain, with sources, neighbours, softening and repeats; multi_domain, with cautious_map; wrapped, for both
Published methods that need nothing from the new domain
    temperature, consistency (CTS), density (DAC), groups (MDTS, CCDG), vector, matrix, ensemble, rivals,
    maps and curves
Published methods that need unlabelled rows
    transductive (ATC), transport (COT), class_shares (EM), importance (CPCS)
What an audit adds
    logistic, per_domain
"""

from ocdlib.calibrators import registry
from ocdlib.calibrators.auto import AutoCalibrator
from ocdlib.calibrators.base import Calibrator
from ocdlib.calibrators.consistency import ConsistencyTemperatureScaling
from ocdlib.calibrators.density import DensityAwareTemperatureScaling
from ocdlib.calibrators.groups import ClusterTemperatureScaling, MultiDomainTemperatureScaling
from ocdlib.calibrators.logistic import LogisticUpdate
from ocdlib.calibrators.shift_aware import ShiftAwareTemperatureScaling
from ocdlib.calibrators.temperature import FixedTemperature, PerturbedTemperatureScaling, TemperatureScaling
from ocdlib.calibrators.transductive import ATCTemperatureScaling
from ocdlib.calibrators.vector import VectorScaling

__all__ = [
    "ATCTemperatureScaling",
    "AutoCalibrator",
    "Calibrator",
    "ClusterTemperatureScaling",
    "ConsistencyTemperatureScaling",
    "DensityAwareTemperatureScaling",
    "FixedTemperature",
    "LogisticUpdate",
    "MultiDomainTemperatureScaling",
    "PerturbedTemperatureScaling",
    "ShiftAwareTemperatureScaling",
    "TemperatureScaling",
    "VectorScaling",
    "registry",
]
