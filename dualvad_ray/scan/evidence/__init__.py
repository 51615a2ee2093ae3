"""The kinds of evidence that a scan adds up. Each is one file, and has its place in `EVIDENCE`."""

from dualvad_ray.scan.evidence.actions import Actions
from dualvad_ray.scan.evidence.base import Evidence
from dualvad_ray.scan.evidence.camera_history import CameraHistory
from dualvad_ray.scan.evidence.camera_outlook import CameraOutlook
from dualvad_ray.scan.evidence.flow import OpticalFlow
from dualvad_ray.scan.evidence.heads import LearntFromVerdicts, TrainedHead
from dualvad_ray.scan.evidence.model_answers import ModelAnswers
from dualvad_ray.scan.evidence.motion import Motion
from dualvad_ray.scan.evidence.objects import Objects
from dualvad_ray.scan.evidence.own import UsersEvidence
from dualvad_ray.scan.evidence.picture import Picture
from dualvad_ray.scan.evidence.prior import Prior
from dualvad_ray.scan.evidence.regions import Regions

# Each kind sees the terms of those before it. A change here needs a new `SCAN_VERSION`.
EVIDENCE: list[type[Evidence]] = [
    *(Regions, Actions, OpticalFlow, Picture, Motion, Prior),
    *(CameraHistory, UsersEvidence, TrainedHead, ModelAnswers, LearntFromVerdicts),
    *(Objects, CameraOutlook),
]
