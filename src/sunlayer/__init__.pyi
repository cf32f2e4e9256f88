from .activations import Activation as Activation
from .activations import register_activation as register_activation
from .errors import InputError as InputError
from .inversion import align as align
from .inversion import invert as invert
from .mixture import GaussianMixture as GaussianMixture
from .replica import solve_replica as solve_replica
from .replica import train_skip_autoencoder as train_skip_autoencoder
from .sphere import DenseLayer as DenseLayer
from .sphere import certify as certify
from .workflow.denoising import denoise as denoise
from .workflow.denoising import fit as fit
from .workflow.estimator import Denoiser as Denoiser
from .workflow.estimator import load as load
from .workflow.forecasting import forecast as forecast
from .workflow.inspection import InspectResult as InspectResult
from .workflow.inspection import inspect as inspect
from .workflow.results import DenoiseResult as DenoiseResult
from .workflow.results import FitResult as FitResult
from .workflow.results import ForecastResult as ForecastResult

__version__: str
