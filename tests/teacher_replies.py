"""An OpenAI-compatible server on loopback, and the replies that real ones give."""

import contextlib
import json
import math
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

KEY = "key-that-must-not-leak"
PAIR = {"type": "true_false", "question": "It is dark.", "options": ["True", "False"], "answer": "False"}
GOOD = json.dumps({"pairs": [PAIR]})


def says(content, finish="stop"):
    return 200, {"choices": [{"finish_reason": finish, "message": {"role": "assistant", "content": content}}]}


def with_logprobs(*tokens):
    """Each token is a text, or the probabilities of those that could stand in its place, its own first."""
    places = [{token: 1} if isinstance(token, str) else token for token in tokens]
    listed = [[{"token": token, "logprob": math.log(p)} for token, p in place.items()] for place in places]
    status, reply = says("".join(next(iter(place)) for place in places))
    reply["choices"][0]["logprobs"] = {"content": [own[0] | {"top_logprobs": own} for own in listed]}
    return status, reply


def judges(yes, incident="fire", reason="Flames fill the yard."):
    chances = {"Yes": yes, "No": 1 - yes}
    answer = dict(sorted(chances.items(), key=lambda pair: -pair[1]))
    return with_logprobs('{"answer":', ' "', answer, f'", "incident": "{incident}", "reason": "{reason}"}}')


BLOCK = 200, {"choices": [{"finish_reason": "content_filter: PROHIBITED_CONTENT", "index": 0}]}
NO_CHOICES = 200, {"object": "chat.completion", "usage": {"prompt_tokens": 260}}
FLAGGED = 400, {"error": {"type": "invalid_request_error", "code": "invalid_prompt"}}
NO_MAX_TOKENS = 400, {"error": {"param": "max_tokens", "message": "Use 'max_completion_tokens' instead."}}
INVALID = 400, [{"error": {"code": 400, "status": "INVALID_ARGUMENT"}}]
A_MINUTE = 429, [{"error": {"code": 429, "details": [{"quotaId": "GenerateRequestsPerMinutePerProject"}]}}]
A_DAY = 429, [{"error": {"code": 429, "details": [{"quotaId": "GenerateRequestsPerDayPerProject"}]}}]


@contextlib.contextmanager
def teacher_server():
    """It gives the replies in `script`, and then those of `reply`, which by default are a good teacher's."""
    state = SimpleNamespace(script=[], requests=[], reply=lambda body: says(GOOD))

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            state.requests.append(
                SimpleNamespace(body=body, key=self.headers["Authorization"], at=time.monotonic())
            )
            status, reply = state.script.pop(0) if state.script else state.reply(body)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(reply if isinstance(reply, bytes) else json.dumps(reply).encode())

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        state.settings = {
            "teacher__base_url": f"http://127.0.0.1:{server.server_port}/v1",
            "teacher__model": "mock",
        }
        state.as_model = {"model__base_url": state.settings["teacher__base_url"], "model__name": "served"}
        try:
            yield state
        finally:
            server.shutdown()
