"""Name an event of a scan, and say in words why it scored as it did."""

import numpy as np
from scipy.special import expit

from dualvad_ray.config.schema import ScreenSettings
from dualvad_ray.scan.findings import Findings

LEAST_POINTS = 0.05  # A smaller part of the score is left unsaid.


def label_and_reason(findings: Findings, screen: ScreenSettings, first: int, step: int) -> dict[str, str]:
    """Return those columns for an event that peaks at a step of the file which starts at step `first`."""
    step += first
    number = findings.incident_at(step)
    incident, motion = screen.incidents[number], findings.motion[step]
    shown = incident.sentences[findings.sentence[step, number]] if incident.sentences else incident.label
    fit = "is like" if findings.picture[step] > 0 else "looks more like a calm scene than like"
    reasons = [f"The picture {fit} “{shown}” ({findings.picture[step]:+.1f})."]
    if findings.usual[step] <= -LEAST_POINTS:
        reasons.append(f"This camera often looks somewhat like that ({findings.usual[step]:+.1f}).")
    if abs(motion) >= LEAST_POINTS:
        reasons.append(f"There is {'more' if motion > 0 else 'less'} motion than usual ({motion:+.1f}).")
    if len(asked := np.flatnonzero(np.isfinite(odds := findings.yes_odds[step]))):
        surest_first = sorted(asked, key=lambda at: -odds[at])
        answers = ", ".join(f"{screen.incidents[at].label} {expit(odds[at]):.0%}" for at in surest_first)
        reasons.append(
            f"The model's chance of yes, here or nearby, is: {answers} ({findings.answer[step]:+.1f})."
        )
    else:
        reasons.append("The model was not asked about it.")
    if abs(learnt := findings.learnt[step]) >= LEAST_POINTS:
        kind = "real" if learnt > 0 else "a false alarm"
        reasons.append(f"It is like what has been marked as {kind} ({learnt:+.1f}).")
    return {"label": incident.label, "reason": " ".join(reasons)}
