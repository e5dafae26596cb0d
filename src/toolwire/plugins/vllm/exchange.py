"""What vLLM's server, a request's parsers and the hooks have to tell each other."""

from typing import Any

from msgspec import Struct

_ATTRIBUTE = "_toolwire_exchange"


class RequestState(Struct):
    id: str
    """As the client sees it in the response."""
    whole_calls: bool = False
    json_answer: bool = False
    broken: bool = False
    """Of the choice that was finished last. vLLM asks for its finish reason straight after."""


def exchange_of(request: Any) -> RequestState:
    """It travels with the request, the one object that all of them are given."""
    if _ATTRIBUTE not in vars(request):
        setattr(request, _ATTRIBUTE, RequestState(request.request_id or ""))
    exchange: RequestState = vars(request)[_ATTRIBUTE]
    return exchange
