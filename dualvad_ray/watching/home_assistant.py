"""The MQTT topics of a site, and the discovery messages by which Home Assistant finds its cameras."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from dualvad_ray import __version__
from dualvad_ray.storage import short_hash
from dualvad_ray.store.watch_status import Status

ONLINE, OFFLINE = "online", "offline"  # Home Assistant's defaults
DISCOVERY_PREFIX = "homeassistant"


def slug(name: str) -> str:
    """Return a name as one level of a topic, and as an id of Home Assistant's. No two names share one."""
    plain = re.sub(r"[^a-zA-Z0-9_-]+", "_", name)
    return name if plain == name else f"{plain}_{short_hash(name)[:4]}"


@dataclass(frozen=True)
class Topics:
    """`base` is the topic in the receiver's address, which gets each alert's sentence."""

    base: str

    @property
    def json(self) -> str:
        return f"{self.base}/json"

    @property
    def status(self) -> str:
        return f"{self.base}/status"

    def event(self, camera: str) -> str:
        return f"{self.base}/{slug(camera)}/event"

    def picture(self, camera: str) -> str:
        return f"{self.base}/{slug(camera)}/picture"

    def availability(self, camera: str) -> str:
        return f"{self.base}/{slug(camera)}/availability"

    def retained(self, status: Status, labels: Collection[str], url: str | None) -> dict[str, str]:
        """Return the messages that stand for a site as it is now, by topic."""
        messages = {self.status: ONLINE}
        for camera in status.cameras:
            messages |= self._discovery(camera.camera, labels, url)
            is_seen = not (camera.problem or status.is_stopped)
            messages[self.availability(camera.camera)] = ONLINE if is_seen else OFFLINE
        return messages

    def _discovery(self, camera: str, labels: Collection[str], url: str | None) -> dict[str, str]:
        device_id = f"{slug(self.base)}_{slug(camera)}"
        device = {
            "identifiers": [device_id],
            "name": camera,
            "model": "dualvad-ray",
            "sw_version": __version__,
        }
        entities: dict[str, dict[str, Any]] = {
            "event": {"name": "Event", "state_topic": self.event(camera), "event_types": sorted(labels)},
            "image": {
                "name": "Last event",
                "image_topic": self.picture(camera),
                "content_type": "image/jpeg",
            },
            "binary_sensor": {
                "name": "Footage",
                "device_class": "connectivity",
                "state_topic": self.availability(camera),
                "payload_on": ONLINE,
                "payload_off": OFFLINE,
            },
        }
        shared = {"device": device | ({"configuration_url": url} if url else {})}
        # They are unavailable only without `watch`. The last picture of a covered camera is worth seeing.
        return {
            f"{DISCOVERY_PREFIX}/{kind}/{device_id}/config": json.dumps(
                own | shared | {"unique_id": f"{device_id}_{kind}", "availability": [{"topic": self.status}]}
            )
            for kind, own in entities.items()
        }
