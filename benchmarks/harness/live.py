"""A real RTSP server with cameras, an MQTT broker and a webhook, all on loopback.

They need `mediamtx`, `ffmpeg` and `mosquitto`.
"""

import base64
import contextlib
import hashlib
import json
import socket
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote

from paho.mqtt import client as mqtt
from PIL import Image

from benchmarks.harness.processes import free_port, wait_for
from dualvad_ray.video.stills import jpeg_bytes

PASSWORD = "s3cret-Pass"
SERVER_CONFIG = """
rtspAddress: 127.0.0.1:{port}
rtspTransports: [{transport}]
rtpAddress: 127.0.0.1:{rtp}
rtcpAddress: 127.0.0.1:{rtcp}
rtmpAddress: 127.0.0.1:{rtmp}
hls: false
webrtc: false
srt: false
logLevel: error
authInternalUsers:
  - {{user: viewer, pass: "{password}", permissions: [{{action: read}}, {{action: publish}}]}}
paths:
  all_others:
"""


def listens(port):
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
        return True
    return False


class StreamServer(contextlib.AbstractContextManager):
    """It can be killed and started again on the same port. Its cameras end with it."""

    def __init__(self, folder, transport="tcp", password=PASSWORD):
        self.port, self.rtmp, self.config, self.processes = (
            free_port(),
            free_port(),
            folder / "mediamtx.yml",
            [],
        )
        self.transport, self.password, rtp = transport, password, free_port() // 2 * 2
        hashed = "sha256:" + base64.b64encode(hashlib.sha256(password.encode()).digest()).decode()
        ports = {"port": self.port, "rtmp": self.rtmp, "rtp": rtp, "rtcp": rtp + 1}
        self.config.write_text(
            SERVER_CONFIG.format(
                **ports, transport=transport, password=hashed if password != PASSWORD else password
            )
        )

    def address(self, camera):
        return f"rtsp://viewer:{quote(self.password, safe='')}@127.0.0.1:{self.port}/{camera}"

    def rtmp_address(self, camera):
        return f"rtmp://127.0.0.1:{self.rtmp}/{camera}?user=viewer&pass={self.password}"

    def start(self):
        self.processes.append(subprocess.Popen(["mediamtx", self.config], cwd=self.config.parent))
        wait_for(lambda: listens(self.port), 30)
        return self

    def play(self, camera, file, rate=1):
        """Send a file over and over, by default at its own speed."""
        self.publish(
            camera, ["-nostdin", "-readrate", str(rate), "-stream_loop", "-1", "-i", file, "-c", "copy"]
        )

    def publish(self, camera, arguments, **options):
        output = ["-f", "rtsp", "-rtsp_transport", self.transport, self.address(camera)]
        self.processes.append(subprocess.Popen(["ffmpeg", "-v", "fatal", *arguments, *output], **options))
        return self.processes[-1]

    def kill(self):
        while self.processes:
            (process := self.processes.pop(0)).kill()
            process.wait()

    __enter__ = start

    def __exit__(self, *exception):
        self.kill()


class MqttBroker(contextlib.AbstractContextManager):
    """Mosquitto, with a client that keeps every message."""

    def __init__(self, folder):
        self.port, self.config, self.messages = free_port(), folder / "mosquitto.conf", []
        self.config.write_text(f"listener {self.port} 127.0.0.1\nallow_anonymous true\n")
        self.address = f"mqtt://127.0.0.1:{self.port}/dualvad"

    def __enter__(self):
        self._process = subprocess.Popen(["mosquitto", "-c", self.config], stderr=subprocess.DEVNULL)
        wait_for(lambda: listens(self.port), 30)
        self._client = self._subscribed(self.messages)
        return self

    def __exit__(self, *exception):
        self._client.disconnect()
        self._process.kill()
        self._process.wait()

    def on(self, topic):
        return [payload for each, payload in self.messages if each == topic]

    def retained(self):
        """Return what a client that comes now is sent, by topic."""
        client = self._subscribed(messages := [])
        client.publish("the end", "")
        wait_for(lambda: ("the end", b"") in messages, 30)
        client.disconnect()
        return dict(messages[:-1])

    def _subscribed(self, messages):
        client, subscribed = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2), threading.Event()
        client.on_message = lambda client, data, message: messages.append((message.topic, message.payload))
        client.on_subscribe = lambda *arguments: subscribed.set()
        client.connect("127.0.0.1", self.port)
        client.subscribe("#")
        client.loop_start()
        subscribed.wait(30)
        return client


class HttpServer(contextlib.AbstractContextManager):
    """Has `answer` deal with each request. While it is killed, its port is closed."""

    def __init__(self, answer):
        self.port, self.answer, self._server = free_port(), answer, None

    def start(self):
        answer = self.answer

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                with contextlib.suppress(ConnectionError):
                    answer(self)

            def do_POST(self):
                self.do_GET()

            def reply(self, status, **headers):
                self.send_response(status)
                for name, value in headers.items():
                    self.send_header(name.replace("_", "-"), value)
                self.end_headers()

            def log_message(self, *arguments):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def kill(self):
        if self._server:
            self._server.shutdown()
            self._server.server_close()
            self._server = None

    __enter__ = start

    def __exit__(self, *exception):
        self.kill()


class Webhook(HttpServer):
    """Keeps what Apprise posts to it, with the time. It can be made slow, or to refuse pictures or all."""

    def __init__(self):
        super().__init__(self._take)
        self.address = f"json://me:{PASSWORD}@127.0.0.1:{self.port}/alerts"
        self.received, self.seconds, self.takes_pictures, self.status = [], 0, True, 200

    @property
    def alerts(self):
        """What it has received, but for the updates to earlier alerts."""
        return [post for post in self.received if post.get("alert_type") != "update"]

    def _take(self, request):
        posted = json.loads(request.rfile.read(int(request.headers["Content-Length"])))
        status = self.status if request.path == "/alerts" else 404
        status = status if self.takes_pictures or not posted["attachments"] else 400
        if status == 200:
            self.received.append(posted | {"at": time.time()})
        time.sleep(self.seconds)
        request.reply(status)


def send_mjpeg(request, pictures):
    """Answer a request as a camera does that sends one JPEG after another."""
    request.reply(200, Content_Type="multipart/x-mixed-replace; boundary=frame")
    for pixels in pictures:
        data = jpeg_bytes(Image.fromarray(pixels), 4096)
        head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(data)}\r\n\r\n"
        request.wfile.write(head.encode() + data + b"\r\n")
