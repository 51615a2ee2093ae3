"""A lasting connection to an MQTT broker. Its last will tells others when `watch` has died."""

import base64
import contextlib
import json
import ssl
import threading
from collections.abc import Collection
from typing import Any

from paho.mqtt import client as paho

from dualvad_ray.store.watch_status import Status
from dualvad_ray.watching.alert import EVENT, UPDATE, Alert
from dualvad_ray.watching.home_assistant import OFFLINE, ONLINE, Topics

KEEPALIVE_SECONDS, ANSWER_SECONDS, LONGEST_WAIT = 30, 10.0, 15
CONFIRMING_SECONDS = 45.0  # After that, an alert is published again.


class Broker:
    """Apprise has read the address. Its own client would connect for each message, and leave no will."""

    def __init__(self, service: Any, qos: int) -> None:
        self.service, self.qos, self.topics = service, qos, Topics(service.topics[0])
        self._client: paho.Client | None = None
        self._has_an_answer, self._problem = threading.Event(), "it does not answer"
        self._has_a_will, self._lock = False, threading.Lock()
        self._shown: dict[str, str] = {}  # the retained messages that this connection has sent, by topic

    def open(self, with_a_will: bool) -> paho.Client:
        """Connect in the background, and again whenever the connection is lost."""
        with self._lock:
            if self._client is None:
                self._has_a_will, self._client = with_a_will, self._new_client(with_a_will)
            return self._client

    def send(self, alert: Alert) -> str | None:
        """Return why the broker has not confirmed an alert, or None if it has."""
        client, fields, topics = self.open(with_a_will=False), alert.fields, self.topics
        self._has_an_answer.wait(ANSWER_SECONDS)
        if not client.is_connected():
            return self._problem
        messages: list[tuple[str, str | bytes, bool]] = [
            (topics.json, json.dumps(fields), self.service.retain)
        ]
        if fields.get("type") != UPDATE:
            messages.append((topics.base, f"{alert.title}\r\n{alert.body}", self.service.retain))
        if fields.get("type") == EVENT and (camera := fields.get("camera")):
            # The picture goes first, so that an automation which the event starts finds it.
            messages += [(topics.picture(camera), base64.b64decode(alert.picture), True)] * bool(
                alert.picture
            )
            messages.append(
                (topics.event(camera), json.dumps({"event_type": fields["label"]} | fields), False)
            )
        try:
            sent = [client.publish(topic, payload, self.qos, retain) for topic, payload, retain in messages]
            sent[-1].wait_for_publish(CONFIRMING_SECONDS)
            return None if sent[-1].is_published() else "it does not answer"
        except (RuntimeError, ValueError):
            return "the connection was lost"

    def show(self, status: Status, labels: Collection[str], url: str | None) -> None:
        """Bring the retained messages up to date: what is available, and Home Assistant's discovery."""
        if self._client and self._client.is_connected():
            for topic, payload in self.topics.retained(status, labels, url).items():
                if self._shown.get(topic) != payload:
                    self._shown[topic] = payload
                    self._client.publish(topic, payload, 1, retain=True)

    def close(self) -> None:
        with self._lock:
            client, self._client = self._client, None
        if client:
            with contextlib.suppress(RuntimeError, ValueError):
                if self._has_a_will and client.is_connected():  # A broker drops the will of one who leaves.
                    for topic in [topic for topic, payload in self._shown.items() if payload == ONLINE]:
                        client.publish(topic, OFFLINE, 1, retain=True)
                    client.publish(self.topics.status, OFFLINE, 1, retain=True).wait_for_publish(2)
            client.disconnect()
            client.loop_stop()

    def _new_client(self, with_a_will: bool) -> paho.Client:
        service = self.service
        client_id = service.client_id if with_a_will else None  # Or a test would throw the running job out.
        client = paho.Client(
            paho.CallbackAPIVersion.VERSION2, client_id or "", protocol=service.mqtt_protocol
        )
        if service.user:
            client.username_pw_set(service.user, service.password)
        if service.secure:
            checking = ssl.CERT_REQUIRED if service.verify_certificate else ssl.CERT_NONE
            client.tls_set(service.ca_certs, cert_reqs=checking)
        if with_a_will:
            client.will_set(self.topics.status, OFFLINE, 1, retain=True)
        client.on_connect, client.on_connect_fail = self._at_answer, self._at_failure
        client.reconnect_delay_set(1, LONGEST_WAIT)
        client.connect_async(service.host, service.port, KEEPALIVE_SECONDS)
        client.loop_start()
        return client

    def _at_answer(self, client: paho.Client, data: Any, flags: Any, reason: Any, properties: Any) -> None:
        self._problem = f"it refuses the login ({reason})" if reason.is_failure else "the connection was lost"
        self._shown = {}  # A broker that has started again may have lost them.
        self._has_an_answer.set()

    def _at_failure(self, client: paho.Client, data: Any) -> None:
        self._problem = "no connection to it can be made"
        self._has_an_answer.set()
