"""The APIs that clients speak. Each is a decoder to a chat request, and an encoder of a reply."""

from toolwire.gateway.apis.base import Api
from toolwire.gateway.apis.chat import CHAT
from toolwire.gateway.apis.messages import MESSAGES
from toolwire.gateway.apis.responses import RESPONSES

APIS: dict[str, Api] = {api.path: api for api in (CHAT, RESPONSES, MESSAGES)}
