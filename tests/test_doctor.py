"""The checks of `dualvad doctor`, and the messages about GPUs and credentials that jobs share with it."""

import os
from importlib import metadata
from unittest import mock

import pytest
import torch
from support import write

from dualvad_ray import checkup, storage
from dualvad_ray.datasets.sources import Sources
from dualvad_ray.errors import InputError, ModelError
from dualvad_ray.models.loading import load_family
from dualvad_ray.storage import Location

# These are torch's own words.
TOO_OLD = "The NVIDIA driver on your system is too old (found version 12020). Please update your GPU driver"
NO_DRIVER, NO_DEVICE = "Found no NVIDIA driver on your system.", "No CUDA GPUs are available"


@pytest.mark.parametrize(
    ("cuda", "driver", "error", "message"),
    [
        ("13.0", "535.183.01", TOO_OLD, "driver 535.183.01 is too old .* CUDA 13.0 needs version 580"),
        ("13.0", "550.54", "Error 804: forward compatibility", "driver 550.54 is too old"),
        ("13.0", None, TOO_OLD, "the NVIDIA driver is too old"),
        ("13.0", None, NO_DRIVER, "finds no GPU here: use --config cpu"),
        ("13.0", "580.65.06", NO_DEVICE, "CUDA_VISIBLE_DEVICES"),
        (None, "580.65.06", "", "built without CUDA"),
    ],
)
def test_an_old_driver_is_told_from_a_missing_gpu(
    cuda, driver, error, message, monkeypatch, tmp_path, configure
):
    answer = f"echo {driver}" if driver else "echo 'NVIDIA-SMI has failed'; exit 9"
    write(tmp_path / "nvidia-smi", f"#!/bin/sh\n{answer}\n").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(torch.version, "cuda", cuda)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "init", mock.Mock(side_effect=RuntimeError(error)))
    with pytest.raises(ModelError, match=message) as refused:
        load_family("never/loaded", device="cuda")
    assert checkup.check_gpu(configure(model__device="cuda"))[1:3] == ("failed", str(refused.value))
    assert checkup.check_gpu(configure()).status == ("warning" if driver else "ok")


@pytest.mark.parametrize(
    "error", ["Could not create a OAuth2 access token to authenticate the request.", "403"]
)
def test_missing_google_credentials_are_named_at_once(monkeypatch, error):
    """All of the client is mocked, since its search for credentials asks a metadata address."""
    client = mock.Mock(**{"return_value.get_file_info.side_effect": OSError(error)})
    monkeypatch.setattr(storage.fs, "GcsFileSystem", client)
    monkeypatch.setattr(storage, "_from_uri", lambda scheme, bucket: "the patient client")
    monkeypatch.setattr(storage, "_filesystem", storage._filesystem.__wrapped__)
    if error == "403":  # The bucket's own details may be closed to an account that can read its files.
        assert Location.of("gs://bucket/videos").filesystem == "the patient client"
    else:
        with pytest.raises(InputError, match="gs://bucket: run `gcloud auth"):
            Sources("gs://bucket/videos").list()
    assert client.call_args.kwargs["retry_time_limit"].total_seconds() <= 10


def test_a_library_of_the_wrong_version_is_named(monkeypatch):
    assert checkup.check_versions().status == "ok"
    before, version = checkup.versions(), metadata.version
    monkeypatch.setattr(metadata, "version", lambda name: "2.9.0" if name == "ray" else version(name))
    assert "ray 2.9.0 is installed" in checkup.check_versions().found
    assert checkup.check_worker(before).status == "failed"


def test_what_a_worker_cannot_reach_or_load_fails_with_advice(footage, configure, tmp_path):
    good, settings = Sources(footage).list().videos, configure()
    bad = Sources(write(tmp_path / "bad.mp4", "words")).list().videos
    tried = [checkup.check_sources(videos, 9, settings).status for videos in (good, good + bad, bad)]
    assert tried == ["ok", "warning", "failed"]
    for finding in (
        checkup.check_writing(Location.of(tmp_path / "on another disk" / "scratch")),
        checkup.check_model(configure(model__name=tmp_path)),
    ):
        assert (finding.status, str(tmp_path) in finding.found, bool(finding.advice)) == (
            "failed",
            True,
            True,
        )
