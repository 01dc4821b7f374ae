"""The calibrators, each in a file that is named as the literature names it. `ocdlib.methods` gives them their ids.

`base` has the contract that they keep, `saving` writes and reads them, and `upgrades` opens what earlier releases
saved. The private subpackages hold their numerics, and the refitting of scikit-learn classifiers.
"""

import lazy_loader

from ocdlib.calibrators.upgrades import register_former_modules

ESTIMATORS = {
    # Recommended
    "auto": ["AutoCalibrator"],
    "pooled": ["PooledCalibrator"],
    "few_labels": ["FewLabelCalibrator"],
    "shift_aware": ["ShiftAwareTemperatureScaling"],
    # Around a scikit-learn classifier
    "cross_domain": ["CrossDomainCalibrator"],
    "multi_domain": ["MultiDomainCalibrator"],
    "folds": ["FoldCalibrator"],
    # Fitted on the source domains alone
    "temperature": [
        "FixedTemperature",
        "PerturbedTemperatureScaling",
        "SoftenedTemperatureScaling",
        "TemperatureScaling",
        "UnrelatedTemperatureScaling",
    ],
    "ccdg": ["ClusterTemperatureScaling"],
    "cts": ["ConsistencyTemperatureScaling"],
    "dac": ["DensityAwareTemperatureScaling"],
    "ensemble": ["SeedEnsemble"],
    "logistic": ["LogisticUpdate"],
    "maps": ["ProbabilityMap"],
    "matrix": ["StructuredMatrixScaling"],
    "mdts": ["MultiDomainTemperatureScaling"],
    "per_domain": ["PerDomainCalibrator"],
    "second_model": ["SecondModelMean", "Stacking"],
    "vector": ["VectorScaling"],
    # Adapted to unlabelled rows of the target domain
    "atc": ["ATCTemperatureScaling"],
    "cot": ["TransportTemperatureScaling"],
    "cpcs": ["ImportanceWeightedTemperatureScaling"],
    "em": ["ClassShareEM"],
    "propagation": ["LabelPropagation"],
    # Moved by a few labels of the target domain
    "ridge": ["RidgeUpdate"],
}

OTHERS = {"base": ["Calibrator"], "_numerics.label_checks": ["skip_label_checks"]}

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submod_attrs=OTHERS | ESTIMATORS)
register_former_modules()
