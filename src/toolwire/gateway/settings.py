"""What an operator chooses, and the limits that are the same for everyone."""

from dataclasses import dataclass, field

from toolwire.syntax import Format
from toolwire.wire import DEFAULT_HOLD

# A context of a million tokens is about 4 MiB of English, or 9 MiB of escaped Chinese.
MAX_BODY_BYTES = 16 * 2**20
# A called tool's schema is decoded in the event loop. A thousand tools take about 2 MiB.
MAX_TOOLS_BYTES = 4 * 2**20


@dataclass(frozen=True)
class Settings:
    model: str
    format: str | Format
    backend: str = "embedded"
    url: str = ""
    chat_template: str | None = None
    hold: int | None = DEFAULT_HOLD
    constrain: bool = True
    timeout: float = 300
    api_key: str | None = field(default=None, repr=False)
    engine_api_key: str | None = field(default=None, repr=False)
