"""Name a scan's event no more exactly than its evidence allows, and say in words why it scored as it did."""

import re
from typing import Any

import numpy as np

from dualvad_ray.scan.findings import UNWANTED_POINTS, Findings, Spot

SURE_POINTS = 0.5  # A kind must lead the others of its family by this much, or the family gives the name.
LIKELY_POINTS, MOST_LIKELY_KINDS = 1.5, 3  # The reason then lists the kinds that come this near to the best.
LEAST_POINTS = 0.25  # A smaller term is left out of the reason.
SHORT_REASON_TERMS = 3


def describe_peak(findings: Findings, step: int) -> dict[str, Any]:
    """Return the label, the reason and the region of an event that peaks at this step."""
    incidents = findings.settings.screen.incidents
    points = findings.likeness_around(step) + sum(term.votes(step) for term in findings.terms.values())
    points[findings.likeness.max(axis=0) <= UNWANTED_POINTS] = -np.inf
    best, *others = np.argsort(-points, kind="stable").tolist()
    family, sentences = incidents[best].family, []
    rivals = [at for at in others if family and incidents[at].family == family]
    label = incidents[best].label
    if family and rivals and points[best] - points[rivals[0]] < SURE_POINTS:
        likely = [at for at in (best, *rivals) if points[best] - points[at] < LIKELY_POINTS]
        *first, last = (incidents[at].label for at in likely[:MOST_LIKELY_KINDS])
        label, sentences = family, [f"The likeliest kinds are {', '.join(first)} and {last}."]
    spot = Spot(step, findings.best_view(step), best)
    for term in findings.terms.values():
        own = float(np.broadcast_to(term.in_three_axes, findings.fits.shape)[spot])
        if abs(own) >= LEAST_POINTS or term.is_always_told:
            sentences.append(f"{term.explain(spot, own)} ({own:+.1f}).")
    return {"label": label, "reason": " ".join(sentences), "region": findings.box_at(step)}


def short_reason(reason: str | None) -> str:
    """Put the evidence that speaks most for an event into one sentence, without its points."""
    terms = re.findall(r"(?:The likeliest kinds [^.]*\. )?(\S.*?) \(([+-][\d.]+)\)\.(?: |$)", reason or "")
    if not (speaking := [(words, float(points)) for words, points in terms if float(points) > 0]):
        return "" if terms else reason or ""
    strongest = sorted(speaking, key=lambda term: -term[1])[:SHORT_REASON_TERMS]
    first, *others = (words for words, _ in sorted(strongest, key=speaking.index))
    *parts, last = first, *(words[0].lower() + words[1:] for words in others)
    return f"{', '.join(parts)}, and {last}." if parts else f"{last}."
