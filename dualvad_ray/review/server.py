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
    """Serves the app. It takes its port at once, so that one which is in use stops a job at its start."""

    def __init__(self, host: str, port: int) -> None:
        self._socket = listen_on(host, port)
        name = socket.gethostname() if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
        self.url = f"http://{name}:{port}/"
        self._beside: tuple[uvicorn.Server, threading.Thread] | None = None
        self._review: Review | None = None

    def serve(self, run: Run, settings: Settings) -> None:
        """Serve until Ctrl-C or SIGTERM."""
        self._server_for(Review(run, settings)).run([self._socket])

    def start_beside(self, run: Run, settings: Settings) -> None:
        """Serve from a thread. If that is being done already, go on with these settings."""
        if self._review:
            self._review.settings = settings
        else:
            self._review = Review(run, settings)
            server = self._server_for(self._review)
            self._beside = server, threading.Thread(target=server.run, args=([self._socket],), daemon=True)
            self._beside[1].start()

    def __exit__(self, *exception: object) -> None:
        if self._beside:
            self._beside[0].should_exit = True
            self._beside[1].join(CLOSING_SECONDS + 1)
        self._socket.close()

    def _server_for(self, review: Review) -> uvicorn.Server:
        app = create_app(review, key_digest(os.environ.get(API_KEY)))
        log.info("Reviewing %s on %s (Ctrl-C stops it)", review.published.run.folder, self.url)
        return uvicorn.Server(
            uvicorn.Config(
                app, log_level="warning", proxy_headers=False, timeout_graceful_shutdown=CLOSING_SECONDS
            )
        )
