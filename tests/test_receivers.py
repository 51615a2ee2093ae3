"""Alerts on their way to webhooks and a real MQTT broker."""

import contextlib
import json
import socket

from support import write

from benchmarks.harness.live import PASSWORD, HttpServer, MqttBroker, Webhook
from benchmarks.harness.processes import wait_for
from dualvad_ray.storage import Location
from dualvad_ray.watching.alert import Alert
from dualvad_ray.watching.outbox import Outbox
from dualvad_ray.watching.receivers import Receiver, receivers_for

FIRE = Alert("gate: fire", "fire on gate", {}, picture="AAAA")


@contextlib.contextmanager
def sending(folder, receivers, *alerts):
    outbox = Outbox(Location.of(folder), receivers)
    for number, alert in enumerate(alerts):
        outbox.prepare(str(number), alert)
    outbox.release("9")
    outbox.start()
    try:
        yield outbox
    finally:
        outbox.close()


def test_an_alert_that_is_always_refused_does_not_hold_up_the_next(tmp_path):
    taken = []
    receiver = Receiver("r", "it", lambda alert: "no" if alert.title == "bad" else taken.append(alert.title))
    with sending(tmp_path, [receiver], *(Alert(title, "", {}) for title in ("bad", "bad", "one", "two"))):
        wait_for(lambda: len(taken) == 2, 30)
    assert sorted(taken) == ["one", "two"]
    assert sorted(file.name for file in tmp_path.glob("alerts/r/[0-9]*")) == [
        "0.json.refused",
        "1.json.refused",
    ]


def test_a_webhook_that_answers_late_gets_one_copy(tmp_path):
    with Webhook() as webhook:
        webhook.seconds = 4.5
        with sending(tmp_path, receivers_for([webhook.address]), FIRE) as outbox:
            wait_for(lambda: not outbox.senders[0].waiting(), 30)
    assert [len(post["attachments"]) for post in webhook.received] == [1]


def test_a_receiver_that_refuses_pictures_gets_the_alert_at_the_first_try_without():
    with Webhook() as webhook:
        webhook.takes_pictures = False
        assert receivers_for([webhook.address])[0].send(FIRE) is None
    assert [post["attachments"] for post in webhook.received] == [[]]


def test_discord_gets_the_text_once_when_it_refuses_the_picture(monkeypatch):
    texts = []

    def answer(request):
        body = request.rfile.read(int(request.headers["Content-Length"]))
        is_text = request.headers["Content-Type"].startswith("application/json")
        texts.extend([json.loads(body)["content"]] if is_text else [])
        request.reply(204 if is_text else 413)

    with HttpServer(answer) as server:
        monkeypatch.setattr(
            "apprise.plugins.discord.NotifyDiscord.notify_url", f"http://127.0.0.1:{server.port}"
        )
        assert receivers_for([f"discord://{'1' * 24}/{'t' * 64}"])[0].send(FIRE) is None
    assert texts == ["gate: fire\r\nfire on gate"]


def test_a_mistyped_address_gives_its_reason_and_its_alerts_go_to_the_corrected_one(tmp_path, caplog):
    with Webhook() as webhook:
        with sending(tmp_path, receivers_for([webhook.address + "z"]), FIRE):
            wait_for(lambda: "it answers 404 Not Found" in caplog.text, 30)
        with sending(tmp_path, []):
            assert "1 alert waits for an address that is no longer given" in caplog.text
        with sending(tmp_path, receivers_for([webhook.address])):
            wait_for(lambda: webhook.received, 30)
    assert ([post["title"] for post in webhook.received], PASSWORD in caplog.text) == (["gate: fire"], False)


def test_alerts_for_an_address_that_was_removed_go_to_no_receiver_that_had_its_own(tmp_path):
    taken = []
    stays = Receiver("stays", "it", lambda alert: taken.append(alert.title))
    with sending(tmp_path, [stays, Receiver("goes", "it", lambda alert: "it is down")], FIRE):
        wait_for(lambda: taken, 30)
    with sending(tmp_path, [stays]):
        pass
    assert (taken, len(list(tmp_path.glob("alerts/goes/*.json")))) == (["gate: fire"], 1)


def test_an_alert_waits_for_an_mqtt_broker_and_arrives_once(tmp_path, program, monkeypatch, caplog):
    program("mosquitto")
    monkeypatch.setattr("dualvad_ray.watching.outbox.FIRST_WAIT", 0.1)
    broker = MqttBroker(tmp_path)
    with sending(tmp_path, receivers_for([f"{broker.address}?retain=yes"]), FIRE) as outbox:
        wait_for(lambda: "takes no alerts" in caplog.text, 30)
        with broker:
            wait_for(lambda: not outbox.senders[0].waiting() and broker.on("dualvad"), 30)
    assert broker.on("dualvad") == [b"gate: fire\r\nfire on gate"]


def test_a_broker_says_that_watch_is_offline_when_its_connection_dies(tmp_path, program):
    program("mosquitto")
    with MqttBroker(tmp_path) as broker:
        (receiver,) = receivers_for([broker.address])
        client = receiver.broker.open(with_a_will=True)
        wait_for(client.is_connected, 30)
        client.socket().shutdown(socket.SHUT_RDWR)
        wait_for(lambda: broker.on("dualvad/status"), 30)
        assert broker.retained() == {"dualvad/status": b"offline"}
        receiver.broker.close()


def test_a_webhook_gets_the_events_fields_beside_apprises_own():
    fields = {
        "type": "event",
        "id": "1f",
        "camera": "gate",
        "region": [0, 0, 0.5, 1],
        "link": "http://nvr/#x",
    }
    with Webhook() as webhook:
        assert receivers_for([webhook.address])[0].send(FIRE._replace(fields=fields)) is None
    (post,) = webhook.received
    assert {name: post[name] for name in fields} == fields | {"type": "warning"}
    assert (post["alert_type"], post["title"], post["message"]) == ("event", "gate: fire", "fire on gate")


def test_ntfy_gets_the_picture_and_opens_the_link_at_a_tap():
    posts = []

    def answer(request):
        posts.append((request.headers, request.rfile.read(int(request.headers["Content-Length"]))))
        request.reply(200)
        request.wfile.write(b"{}")

    with HttpServer(answer) as server:
        (receiver,) = receivers_for([f"ntfy://127.0.0.1:{server.port}/mine"])
        assert receiver.send(FIRE._replace(fields={"link": "http://nvr/#event=1f"})) is None
    assert [(headers["X-Click"], body) for headers, body in posts] == [("http://nvr/#event=1f", bytes(3))]
    assert not receiver.takes(FIRE._replace(fields={"type": "update"}))


def test_test_alert_names_each_receiver_that_did_not_take_it(cli, tmp_path, monkeypatch):
    with Webhook() as webhook:
        monkeypatch.setenv("PHONE_URL", webhook.address)
        file = write(tmp_path / "site.yaml", "watch:\n  notify:\n    phone: ${PHONE_URL}")
        taken = cli("test-alert", "--config", file)
        refused = cli("test-alert", "--config", file, "--notify", webhook.address + "z")
    assert (taken.code, taken.out) == (0, "phone (JSON) took it.\n")
    assert (refused.code, "did not take it: it answers 404" in refused.out) == (1, True)
    assert [(post["alert_type"], len(post["attachments"])) for post in webhook.received] == [("test", 1)] * 2
    assert (cli("test-alert").code, PASSWORD in refused.out + refused.err) == (2, False)
