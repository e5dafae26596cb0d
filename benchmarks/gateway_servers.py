"""The gateway benchmark's other servers: a paced engine, and a proxy that only copies bytes."""

import argparse
import asyncio
import json
from pathlib import Path

import aiohttp
import uvloop
from aiohttp import web

from benchmarks import workloads
from toolwire.wire import Reply, Terms, to_delta

TOKENS_A_SECOND = 50
LOOP_SEED = 1  # A request with this seed gets the reply that loops.
EVENTS = {"Content-Type": "text/event-stream"}


def engine(script):
    """Answers as vLLM does, and like it gives every open stream its next token in the same step."""
    pieces = json.loads(Path(script).read_text())
    raw = {name: _events([{"text": t} for t in pieces[name]], {"text": ""}) for name in pieces}
    chat = _events([{"delta": delta} for delta in _deltas(pieces["turn"])], {"delta": {}})
    word = _events([{"text": "zugzwang"}], {"text": ""})
    step = asyncio.Event()

    async def keep_time(app):
        async def tick():
            clock = asyncio.get_running_loop().time
            while True:
                await asyncio.sleep(-clock() % (1 / TOKENS_A_SECOND) or 1 / TOKENS_A_SECOND)
                step.set()
                step.clear()
                await asyncio.sleep(0.002)

        ticker = asyncio.create_task(tick())
        yield
        ticker.cancel()

    async def complete(request):
        body = await request.json()
        events = raw["loop" if body.get("seed") == LOOP_SEED else "turn"]
        if "chat" in request.path:
            events = chat
        elif "zugzwang" in str(body.get("structured_outputs")):
            events = word
        response = web.StreamResponse(headers=EVENTS)
        await response.prepare(request)
        try:
            for event in events:
                await step.wait()
                await response.write(event)
        except ConnectionError:
            pass
        return response

    async def models(request):
        return web.json_response({"data": [{"id": "model", "max_model_len": 131072}]})

    app = web.Application()
    app.cleanup_ctx.append(keep_time)
    app.router.add_post("/v1/completions", complete)
    app.router.add_post("/v1/chat/completions", complete)
    app.router.add_get("/v1/models", models)
    return app


def _deltas(chunks):
    """The reply as an endpoint with a sound parser of its own streams it, a chunk a token."""
    reply = Reply("glm47", Terms.of(workloads.TOOLS, reasoning_open=False), hold=0)
    return [to_delta(reply.feed(chunk)) for chunk in chunks]


def _events(choices, last):
    head = {"id": "cmpl-" + "0" * 32, "object": "text_completion", "created": 1, "model": "model"}
    choices = [*({**c, "finish_reason": None} for c in choices), {**last, "finish_reason": "stop"}]
    bodies = [head | {"choices": [{"index": 0, "logprobs": None, **choice}]} for choice in choices]
    events = [f"data: {json.dumps(body, separators=(',', ':'))}\n\n".encode() for body in bodies]
    events[-1] += b"data: [DONE]\n\n"
    return events


def proxy(url):
    """The floor: the gateway's HTTP stack, doing nothing else."""
    session = None

    async def connect(app):
        nonlocal session
        connector, timeout = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout()
        async with aiohttp.ClientSession(connector=connector, timeout=timeout) as session:
            yield

    async def forward(request):
        async with session.post(f"{url}/v1/completions", data=await request.read()) as upstream:
            response = web.StreamResponse(headers=EVENTS)
            await response.prepare(request)
            while data := await upstream.content.readany():
                await response.write(data)
        return response

    app = web.Application()
    app.cleanup_ctx.append(connect)
    app.router.add_post("/v1/chat/completions", forward)
    return app


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("server", choices=["engine", "proxy"])
    parser.add_argument("source", help="the engine's script, or the proxy's engine")
    parser.add_argument("--port", type=int, required=True)
    args = parser.parse_args()
    web.run_app(
        globals()[args.server](args.source),
        host="127.0.0.1",
        port=args.port,
        backlog=1024,
        access_log=None,
        print=None,
        loop=uvloop.new_event_loop(),
    )
