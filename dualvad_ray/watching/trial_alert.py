"""Prove that receivers take alerts, without a run."""

from collections.abc import Sequence

from dualvad_ray.threads import for_each
from dualvad_ray.video.stills import with_region
from dualvad_ray.video.synthetic import street
from dualvad_ray.watching.alert import TEST, Alert
from dualvad_ray.watching.event_messages import as_text
from dualvad_ray.watching.receivers import Receiver


def send_a_test(receivers: Sequence[Receiver]) -> list[str | None]:
    """Return why each receiver has not taken the alert, or None. It has a picture, as an event's does."""
    picture = as_text(with_region(street(), (0.3, 0.3, 0.7, 0.8)))
    alert = Alert("dualvad: test", "This is a test. Alerts reach you here.", {"type": TEST}, picture)

    def send(receiver: Receiver) -> str | None:
        try:
            return receiver.send(alert)
        finally:
            if receiver.broker:
                receiver.broker.close()

    return list(for_each(send, receivers, parallel=True))
