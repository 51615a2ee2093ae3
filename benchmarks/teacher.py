"""Build a QA set with a real OpenAI-compatible server as the teacher, with and without the reply's schema.

The server is llama.cpp's, on loopback, with the small CPU model.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import dualvad_ray
from benchmarks.llama_cpp import CHAT, llama_server
from dualvad_ray.models.loading import load_family

SMALL = {"qa.benchmarks": "image", "teacher.max_tokens": 1500, "teacher.timeout_seconds": 500}
VARIANTS = {"with the schema": {}, "without it": {"teacher.fields.response_format": "null"}}


def main(options):
    family = load_family(dualvad_ray.load_settings("cpu").model.name)
    with llama_server(family, "Q8_0", CHAT + options.server.split()) as url:
        for name, overrides in VARIANTS.items():
            teacher = {"teacher.base_url": f"{url}/v1", "teacher.model": "local"}
            settings = dualvad_ray.load_settings("cpu", overrides=teacher | SMALL | overrides)
            with tempfile.TemporaryDirectory() as folder:
                summary = dualvad_ray.build_qa(
                    options.video, folder, settings, annotations=options.annotations
                )
                print(name, json.dumps(summary))
                print(*Path(folder, "records.jsonl").read_text().splitlines()[:3], sep="\n", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video")
    parser.add_argument("--annotations", required=True)
    parser.add_argument("--server", default="", help="more options for llama-server")
    main(parser.parse_args())
