from . import compat as compat
from . import data as data
from . import layers as layers
from . import losses as losses
from . import models as models
from . import routing as routing
from . import serving as serving
from . import training as training
from .classifier import CapsuleClassifier as CapsuleClassifier
from .evaluation import plots as plots
from .evaluation.evaluating import evaluate as evaluate
from .evaluation.report import write_report as write_report
from .inference.calibration import calibrate as calibrate
from .inference.predicting import predict as predict
from .models.zoo import list_pretrained as list_pretrained
from .models.zoo import load_pretrained as load_pretrained
from .seen import SeenInputs as SeenInputs
from .spec import ModelSpec as ModelSpec
from .spec import spec_of as spec_of

__version__: str
