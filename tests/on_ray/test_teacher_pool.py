"""Several teacher workers, against a server on loopback."""

import json

from support import flags, write
from teacher_replies import A_DAY, BLOCK, GOOD, KEY, says


def test_a_job_stops_on_the_quota_resumes_and_pays_for_nothing_twice(
    endpoint, cli, footage, tmp_path, tiny, request
):
    labels, out = write(tmp_path / "a.csv", "video,start,end,class\ngate,0,69,Fire\n"), tmp_path / "set"
    pool = {"pools__teacher__min_size": 2, "teacher__requests_per_minute": 60, "qa__types": "true_false"}
    command = ["build-qa", footage / "day 1", f"--out={out}", f"--annotations={labels}"]
    command += flags(model__name=tiny(), **endpoint.settings, **pool)
    endpoint.script += [says(GOOD), BLOCK, A_DAY, A_DAY]
    stopped = cli(*command)
    assert (stopped.code, "daily quota" in stopped.err) == (3, True)
    sent = [request.at for request in endpoint.requests]
    assert sent[-1] - sent[0] > 0.5 * (len(sent) - 1)  # Two workers keep to one limit.
    assert {request.key for request in endpoint.requests} == {f"Bearer {KEY}"}

    endpoint.script.clear()
    request.getfixturevalue("no_ray")
    assert [cli(*command).code, cli(*command).code] == [0, 0]
    assert len(endpoint.requests) - len(sent) == 2  # of four samples
    summary = json.loads((out / "qa.json").read_text())["summary"]
    assert (summary["safety_blocks"], summary["types"]["true_false"]) == ({"Fire": 1}, 3)
    assert summary["teacher"] == "mock"
    assert not any(KEY.encode() in file.read_bytes() for file in out.rglob("*") if file.is_file())
