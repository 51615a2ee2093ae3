"""A real RTSP server with cameras, and a webhook, all on loopback. They need `mediamtx` and `ffmpeg`."""

import contextlib
import json
import socket
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from benchmarks.processes import free_port, wait_for

PASSWORD = "s3cret-Pass"
SERVER_CONFIG = """
rtspAddress: 127.0.0.1:{port}
rtspTransports: [tcp]
rtmp: false
hls: false
webrtc: false
srt: false
logLevel: error
authInternalUsers:
  - {{user: viewer, pass: {password}, permissions: [{{action: read}}, {{action: publish}}]}}
paths:
  all_others:
"""


def listens(port):
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
        return True
    return False


class StreamServer(contextlib.AbstractContextManager):
    """It can be killed and started again on the same port. Its cameras end with it."""

    def __init__(self, folder):
        self.port, self.config, self.processes = free_port(), folder / "mediamtx.yml", []
        self.config.write_text(SERVER_CONFIG.format(port=self.port, password=PASSWORD))

    def address(self, camera):
        return f"rtsp://viewer:{PASSWORD}@127.0.0.1:{self.port}/{camera}"

    def start(self):
        self.processes.append(subprocess.Popen(["mediamtx", self.config], cwd=self.config.parent))
        wait_for(lambda: listens(self.port), 30)
        return self

    def play(self, camera, file):
        """Send a file at its own speed, over and over."""
        source = ["-re", "-stream_loop", "-1", "-i", file]
        output = ["-c", "copy", "-f", "rtsp", "-rtsp_transport", "tcp", self.address(camera)]
        self.processes.append(subprocess.Popen(["ffmpeg", "-nostdin", "-v", "fatal", *source, *output]))

    def kill(self):
        while self.processes:
            (process := self.processes.pop(0)).kill()
            process.wait()

    __enter__ = start

    def __exit__(self, *exception):
        self.kill()


class Webhook(contextlib.AbstractContextManager):
    """Keeps what Apprise posts to it, with the time. While it is killed, its port is closed."""

    def __init__(self):
        self.port, self.received, self._server = free_port(), [], None
        self.address = f"json://me:{PASSWORD}@127.0.0.1:{self.port}/alerts"

    def start(self):
        received = self.received

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                received.append(
                    json.loads(self.rfile.read(int(self.headers["Content-Length"]))) | {"at": time.time()}
                )
                self.send_response(200)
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
