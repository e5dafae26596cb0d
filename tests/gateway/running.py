"""`toolwire serve` in a process of its own, and a client's view of it."""

import contextlib
import http.client
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import openai


class StartupError(Exception):
    """The gateway ended before it was ready. The message is its log."""


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
    return result


@contextlib.contextmanager
def serve(*flags, env=None):
    command = [sys.executable, "-m", "toolwire", "serve", "--port", "0", *map(str, flags)]
    inherited = {name: value for name, value in os.environ.items() if "TOOLWIRE" not in name}
    with tempfile.NamedTemporaryFile() as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, env=inherited | (env or {}))
        try:
            yield Gateway(process, Path(log.name), (env or {}).get("TOOLWIRE_API_KEY", "unused"))
        finally:
            process.kill()
            process.wait()


class Gateway:
    def __init__(self, process, log, key):
        self.process, self.log = process, log.read_text

        def address():
            if process.poll() is not None:
                raise StartupError(self.log())
            return re.search(r"serving (.*) \(format .* at (http://127.0.0.1:(\d+)/v1)", self.log())

        self.model, self.url, port = eventually(address, 300).groups()
        self.port = int(port)
        self.client = openai.OpenAI(base_url=self.url, api_key=key, max_retries=0, timeout=120)

    def create(self, messages, **fields):
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        return self.client.chat.completions.create(model=self.model, messages=messages, **fields)

    def ask(self, messages, stream, **fields):
        """The reply as (message, finish reason, usage), whether it was streamed or not."""
        if not stream:
            reply = self.create(messages, **fields)
            type(reply).model_validate(reply.to_dict())
            [choice] = reply.choices
            return choice.message.model_dump(exclude_none=True), choice.finish_reason, reply.usage
        options = {"include_usage": True}
        *chunks, last = self.create(messages, stream=True, stream_options=options, **fields)
        message = {}
        for chunk in chunks:
            type(chunk).model_validate(chunk.to_dict())
            _merge(message, chunk.choices[0].delta.model_dump(exclude_none=True))
        *before, reason = [chunk.choices[0].finish_reason for chunk in chunks]
        assert not any(before)
        return message, reason, last.usage

    def request(self, method, path, body=None, headers=None):
        """A response whose body is still to be read."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        body = json.dumps(body) if isinstance(body, dict) else body
        connection.request(method, path, body, {"Connection": "close", **(headers or {})})
        return connection.getresponse()

    def post(self, text="Hello.", **fields):
        body = {"messages": [{"role": "user", "content": text}], **fields}
        return self.request("POST", "/v1/chat/completions", body)

    def metric(self, name):
        lines = self.request("GET", "/metrics").read().decode().splitlines()
        return sum(
            float(line.split()[-1]) for line in lines if line.startswith(f"toolwire_{name} ")
        )


def _merge(whole, delta):
    for name, value in delta.items():
        if name == "tool_calls":
            calls = whole.setdefault(name, [])
            for call in value:
                if (index := call.pop("index")) == len(calls):
                    calls.append({})
                _merge(calls[index], call)
        elif isinstance(value, dict):
            _merge(whole.setdefault(name, {}), value)
        else:
            whole[name] = whole.get(name, "") + value


def calls_of(message):
    functions = [call["function"] for call in message.get("tool_calls", ())]
    return [(function["name"], json.loads(function["arguments"])) for function in functions]
