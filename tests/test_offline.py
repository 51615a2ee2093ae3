"""Models that have been downloaded load without a word to the hub."""

import http.server
import os
import shutil
import subprocess
import sys
import threading

import pytest
from support import ROOT, write

from benchmarks.harness.colours import film
from dualvad_ray.models.identity import PROCESSOR_FILES, is_downloaded
from dualvad_ray.models.loading import loading

SCRIPT = """
import sys
from dualvad_ray import Scorer, load_settings

names = {"model.name": "someone/smolvlm", "screen.model": "someone/siglip"}
names["screen.video_model"] = "someone/xclip"
print(Scorer(load_settings("cpu", "scan", overrides=names)).score(sys.argv[1]).status)
"""


def download(model, name, cache):
    """Lay a model's folder out as the hub's client does."""
    folder = cache / f"models--someone--{name}"
    write(folder / "refs/main", commit := "c" * 40)
    return shutil.copytree(model, folder / "snapshots" / commit)


def test_a_scan_with_downloaded_models_sends_no_request(tiny, tmp_path):
    requests = []

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_error(404)

        do_HEAD = do_GET

    for name in ("smolvlm", "siglip", "xclip"):
        download(tiny(name), name, tmp_path / "hub")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        environment = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
        environment |= {
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "DUALVAD_CACHE": str(tmp_path / "cache"),
        }
        command = [sys.executable, "-c", SCRIPT, film(tmp_path / "v.mp4", "..ff..")]
        result = subprocess.run(command, env=environment, cwd=ROOT, capture_output=True, text=True)
        hub.shutdown()
    assert (result.stdout.strip(), requests) == ("ok", []), result.stderr


@pytest.mark.parametrize("lacking", ["model.safetensors", "tokenizer.json", "tokenizer_config.json"])
def test_a_download_that_was_interrupted_is_not_taken_for_whole(tiny, tmp_path, monkeypatch, caplog, lacking):
    def is_announced():
        with caplog.at_level("INFO"), loading("someone/smolvlm", None, PROCESSOR_FILES):
            return "Downloading someone/smolvlm" in caplog.text

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    folder = download(tiny("smolvlm"), "smolvlm", tmp_path)
    assert is_downloaded("someone/smolvlm", None, PROCESSOR_FILES) and not is_announced()
    assert not is_downloaded("someone/smolvlm", "main", PROCESSOR_FILES)
    (folder / lacking).unlink()
    assert not is_downloaded("someone/smolvlm", None, PROCESSOR_FILES) and is_announced()
