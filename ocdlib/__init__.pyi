# Everything that `ocdlib` exports. lazy_loader reads this list, and imports each name on first use.

import typing

from . import audit as audit
from . import calibrators as calibrators
from . import evaluation as evaluation
from . import guarantees as guarantees
from . import methods as methods
from . import metrics as metrics
from . import plots as plots
from . import ranking as ranking
from . import stats as stats
from . import tabular as tabular
from .book.builder.sweeps import sweep as sweep
from .calibrators.atc import ATCTemperatureScaling as ATCTemperatureScaling
from .calibrators.auto import AutoCalibrator as AutoCalibrator
from .calibrators.ccdg import ClusterTemperatureScaling as ClusterTemperatureScaling
from .calibrators.cross_domain import CrossDomainCalibrator as CrossDomainCalibrator
from .calibrators.cts import ConsistencyTemperatureScaling as ConsistencyTemperatureScaling
from .calibrators.dac import DensityAwareTemperatureScaling as DensityAwareTemperatureScaling
from .calibrators.few_labels import FewLabelCalibrator as FewLabelCalibrator
from .calibrators.mdts import MultiDomainTemperatureScaling as MultiDomainTemperatureScaling
from .calibrators.multi_domain import MultiDomainCalibrator as MultiDomainCalibrator
from .calibrators.pooled import PooledCalibrator as PooledCalibrator
from .calibrators.saving import load as load
from .calibrators.saving import save as save
from .calibrators.shift_aware import ShiftAwareTemperatureScaling as ShiftAwareTemperatureScaling
from .calibrators.temperature import FixedTemperature as FixedTemperature
from .calibrators.temperature import PerturbedTemperatureScaling as PerturbedTemperatureScaling
from .calibrators.temperature import TemperatureScaling as TemperatureScaling
from .calibrators.vector import VectorScaling as VectorScaling
from .core.outputs import Outputs as Outputs
from .evaluation import compare as compare
from .evaluation import evaluate as evaluate
from .evaluation import predictions as predictions
from .evaluation import summarise as summarise
from .ranking import leaderboard as leaderboard
from .records.catalogue import load_runs as load_runs
from .records.predictions import record_runs as record_runs
from .records.run import Run as Run
from .serving import CalibratedClassifier as CalibratedClassifier
from .serving import calibrate as calibrate
from .tabular.selection import select_model as select_model

__version__: str

# What needs torch is resolved in __init__.py, which also has to work without it.
def __getattr__(name: str) -> typing.Any: ...
