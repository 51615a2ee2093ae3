"""Serve the review app, by itself or beside a `watch`."""

import contextlib
import logging
import os
import socket
import threading

import uvicorn

from dualvad_ray.config import Settings
from dualvad_ray.review.app import create_app
from dualvad_ray.review.state import Review
from dualvad_ray.serving.access import API_KEY, key_digest, listen_on
from dualvad_ray.store.run import Run

log = logging.getLogger(__name__)

CLOSING_SECONDS = 2


class ReviewServer(contextlib.AbstractContextManager["ReviewServer"]):
    """It takes its port at once, so that one which is in use stops a job before that has begun."""

    def __init__(self, host: str, port: int) -> None:
        self._socket = listen_on(host, port)
        name = socket.gethostname() if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
        self.url = f"http://{name}:{port}/"
        self._beside: tuple[uvicorn.Server, threading.Thread] | None = None

    def serve(self, run: Run, settings: Settings) -> None:
        """Serve until Ctrl-C or SIGTERM."""
        self._server_for(run, settings).run([self._socket])

    def start_beside(self, run: Run, settings: Settings) -> None:
        """Serve from a thread, unless that is being done already."""
        if self._beside is None:
            server = self._server_for(run, settings)
            self._beside = server, threading.Thread(target=server.run, args=([self._socket],), daemon=True)
            self._beside[1].start()

    def __exit__(self, *exception: object) -> None:
        if self._beside:
            self._beside[0].should_exit = True
            self._beside[1].join(CLOSING_SECONDS + 1)
        self._socket.close()

    def _server_for(self, run: Run, settings: Settings) -> uvicorn.Server:
        app = create_app(Review(run, settings), key_digest(os.environ.get(API_KEY)))
        log.info("Reviewing %s on %s (Ctrl-C stops it)", run.folder, self.url)
        return uvicorn.Server(
            uvicorn.Config(
                app, log_level="warning", proxy_headers=False, timeout_graceful_shutdown=CLOSING_SECONDS
            )
        )
