"""Anthropic's Messages API."""

from toolwire.gateway.apis.base import Api
from toolwire.gateway.apis.messages.encoder import MessageEncoder, error_body
from toolwire.gateway.apis.messages.request import decode

# Anthropic's SDKs close partial JSON by themselves, so a cut call would look valid.
MESSAGES = Api("/v1/messages", "msg_", decode, MessageEncoder, error_body, streams_calls=False)
