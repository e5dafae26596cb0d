"""The HTTP routes."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST

from toolwire.events import Note
from toolwire.formats import resolve
from toolwire.gateway.backends.base import Backend
from toolwire.gateway.bodies import DONE, Completion, event
from toolwire.gateway.errors import ApiError
from toolwire.gateway.guards import as_api_error, guard
from toolwire.gateway.metrics import Metrics
from toolwire.gateway.outlet import Outlet
from toolwire.gateway.planner import Plan
from toolwire.gateway.pool import PlannerPool
from toolwire.gateway.reply import Reply
from toolwire.gateway.settings import MAX_BODY_BYTES, Settings
from toolwire.wire import Piece

log = logging.getLogger(__name__)


class Gateway:
    def __init__(self, settings: Settings, backend: Backend, planners: PlannerPool) -> None:
        self._settings = settings
        self._backend = backend
        self._planners = planners
        self._format = resolve(settings.format)
        self._metrics = Metrics()
        self._card = {
            "id": settings.model,
            "object": "model",
            "created": int(time.time()),
            "owned_by": "toolwire",
        }

    def application(self) -> web.Application:
        app = web.Application(middlewares=[guard(self._settings.api_key)])
        app.router.add_post("/v1/chat/completions", self._chat)
        app.router.add_get("/v1/models", self._models)
        app.router.add_get("/v1/models/{id:.+}", self._model)
        app.router.add_get("/health", self._health)
        app.router.add_get("/metrics", self._expose_metrics)
        return app

    async def _models(self, request: web.Request) -> web.Response:
        return web.json_response({"object": "list", "data": [self._card]})

    async def _model(self, request: web.Request) -> web.Response:
        if request.match_info["id"] != self._settings.model:
            raise ApiError(404, "model_not_found", "that model is not served here", "model")
        return web.json_response(self._card)

    async def _health(self, request: web.Request) -> web.Response:
        return web.json_response({"status": "ok"})

    async def _expose_metrics(self, request: web.Request) -> web.Response:
        headers = {"Content-Type": CONTENT_TYPE_LATEST}
        return web.Response(body=self._metrics.expose(), headers=headers)

    async def _chat(self, request: web.Request) -> web.StreamResponse:
        exchange = _Exchange(request, Completion(self._settings.model), self._metrics)
        with self._metrics.open.track_inprogress():
            try:
                plan = await self._planners.plan(
                    await _read_body(request), await self._backend.describe()
                )
                reply = Reply(plan, self._format, self._settings.hold, self._count_note)
                async with aclosing(self._backend.generate(plan.payload, reply.outcome)) as texts:
                    # In a task of its own, a token does not resume each of this one's callers.
                    await asyncio.create_task(exchange.relay(plan, reply, texts))
                return await exchange.finish(plan, reply)
            except Exception as error:
                return await exchange.fail(error)
            finally:
                exchange.record()

    def _count_note(self, note: Note) -> None:
        self._metrics.notes.labels(note.kind).inc()


class _Exchange:
    """The client's side of one chat request.

    Nothing is sent before the engine's first token, so an early failure has its proper status.
    """

    def __init__(self, request: web.Request, completion: Completion, metrics: Metrics) -> None:
        self._request = request
        self._completion = completion
        self._metrics = metrics
        self._started = time.monotonic()
        self._outcome = "disconnected"
        self._reply: Reply | None = None
        self._outlet: Outlet | None = None
        self._pieces: list[Piece] = []

    async def relay(self, plan: Plan, reply: Reply, texts: AsyncIterator[str]) -> None:
        """Writing waits for a slow client, and meanwhile nothing is read from the engine."""
        async for text in texts:
            if self._reply is None:
                await self._begin(plan, reply)
            if pieces := reply.feed(text):
                if self._outlet is None:
                    self._pieces += pieces
                elif self._outlet.send(self._completion.pieces_chunk(pieces)):
                    await self._outlet.drain()
            if reply.ended:
                break

    async def finish(self, plan: Plan, reply: Reply) -> web.StreamResponse:
        pieces, reason = reply.finish()
        completion = self._completion
        if self._outlet is None:
            self._outcome = reason
            body = completion.whole([*self._pieces, *pieces], reason, reply.usage())
            return web.Response(
                body=body, content_type="application/json", headers=self._headers(plan)
            )
        last = completion.pieces_chunk(pieces) if pieces else b""
        usage = completion.usage_chunk(reply.usage()) if plan.include_usage else b""
        await self._outlet.close(last + completion.chunk({}, reason) + usage + DONE)
        self._outcome = reason
        return self._outlet.response

    async def fail(self, exception: Exception) -> web.StreamResponse:
        if isinstance(exception, ConnectionError):  # Back ends raise only ApiError: the client's.
            return self._outlet.response if self._outlet is not None else web.Response(status=499)
        error = as_api_error(exception)
        self._outcome = error.code
        if self._outlet is None:
            raise error
        # With no finish reason and no [DONE], even a client that skips this sees a broken reply.
        with suppress(ConnectionError):
            await self._outlet.close(event(error.body()))
        return self._outlet.response

    def record(self) -> None:
        seconds, metrics = time.monotonic() - self._started, self._metrics
        metrics.requests.labels(self._outcome).inc()
        metrics.duration.observe(seconds)
        if reply := self._reply:
            usage = reply.usage()
            metrics.calls.inc(reply.relay.calls_sent)
            metrics.loops.inc(reply.relay.looping)
            metrics.tokens.labels("prompt").inc(usage["prompt_tokens"])
            metrics.tokens.labels("completion").inc(usage["completion_tokens"])
        log.info("%s ended with %s after %.3f s", self._completion.id, self._outcome, seconds)

    async def _begin(self, plan: Plan, reply: Reply) -> None:
        self._metrics.first_token.observe(time.monotonic() - self._started)
        self._reply = reply
        if plan.stream:
            self._outlet = Outlet(self._request, self._headers(plan))
            await self._outlet.open(self._completion.chunk({"role": "assistant"}))

    def _headers(self, plan: Plan) -> dict[str, str]:
        headers = {"X-Request-Id": self._completion.id}
        if plan.unenforced:
            headers["X-Toolwire-Unenforced"] = str(plan.unenforced)
        return headers


async def _read_body(request: web.Request) -> bytes:
    body = bytearray()
    while max(len(body), request.content_length or 0) <= MAX_BODY_BYTES:
        try:
            data = await request.content.readany()
        except web.RequestPayloadError:
            raise ApiError(400, "invalid_body", "the body's encoding is broken") from None
        if not data:
            return bytes(body)
        body += data
    message = f"the body is larger than the limit of {MAX_BODY_BYTES} bytes"
    raise ApiError(413, "request_too_large", message)
