# The public names for editors and type checkers, which do not run the lazy `__getattr__`.
from dualvad_ray.config import Settings as Settings
from dualvad_ray.config import load_settings as load_settings
from dualvad_ray.config.own_evidence import OwnEvidence as OwnEvidence
from dualvad_ray.distributed.probe import probe_dataset as probe_dataset
from dualvad_ray.distributed.qa import build_qa as build_qa
from dualvad_ray.distributed.train import train as train
from dualvad_ray.errors import DualVadError as DualVadError
from dualvad_ray.evaluation.evaluate import compare as compare
from dualvad_ray.evaluation.evaluate import evaluate as evaluate
from dualvad_ray.qa.scoring import score_qa as score_qa
from dualvad_ray.reporting.report import write_report as write_report
from dualvad_ray.reproduction.runner import reproduce as reproduce
from dualvad_ray.runs.drop import drop_videos as drop_videos
from dualvad_ray.runs.reading import Run as Run
from dualvad_ray.scoring.scorer import Scorer as Scorer
from dualvad_ray.training.head import train_head as train_head

__version__: str
from dualvad_ray.distributed.watch import watch as watch
from dualvad_ray.review.learning import learn_from_verdicts as learn_from_verdicts
from dualvad_ray.searching.search import search as search
