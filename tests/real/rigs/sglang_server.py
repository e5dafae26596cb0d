"""SGLang's server with a scripted scheduler. A spawned process imports this module too."""

import multiprocessing

from .launcher import take_orders
from .sglang_imports import mock_media_libraries

mock_media_libraries()

from sglang.srt.arg_groups import speculative_hook  # noqa: E402
from sglang.srt.entrypoints.http_server import launch_server  # noqa: E402
from sglang.srt.plugins import load_plugins  # noqa: E402
from sglang.srt.server_args import prepare_server_args  # noqa: E402

from .sglang_scheduler import run_scheduler  # noqa: E402

_FLAGS = "--device cpu --skip-server-warmup --grammar-backend xgrammar"


def run_server(arguments, spawn):
    if not spawn:
        multiprocessing.set_start_method("fork", force=True)
        multiprocessing.set_start_method = lambda method, force: None
    speculative_hook._handle_uno = lambda server_args: None  # It asks for CUDA and weights.
    load_plugins()
    server_args = prepare_server_args([*_FLAGS.split(), "--model-path", *arguments])
    launch_server(server_args, run_scheduler_process_func=run_scheduler)


if __name__ == "__main__":
    take_orders(run_server)
