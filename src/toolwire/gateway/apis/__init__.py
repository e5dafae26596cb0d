"""The APIs that clients speak. Each is a decoder to a chat request, and an encoder of a reply."""

from toolwire.gateway.apis.base import Api
from toolwire.gateway.apis.chat import CHAT

APIS: dict[str, Api] = {api.path: api for api in (CHAT,)}
