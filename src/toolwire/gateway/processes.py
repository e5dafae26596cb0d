"""What each of the gateway's processes does first."""

import logging
import multiprocessing
import os
import threading
import traceback
from typing import Any


def end_with_parent() -> None:
    """Leave no process behind when the one that started it is killed."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


class _Formatter(logging.Formatter):
    def formatException(self, ei: Any) -> str:
        """An exception's message can quote a header or a prompt, so only its type is written."""
        kind, _, frames = ei
        return "".join([*traceback.format_tb(frames), kind.__name__])


def set_up_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(handlers=[handler])
    logging.getLogger("toolwire").setLevel(logging.INFO)
