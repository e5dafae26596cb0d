"""`vllm serve` with a scripted executor. A spawned process imports this module too."""

import importlib
import os
import sys

from vllm.platforms import builtin_platform_plugins

from .launcher import take_orders

builtin_platform_plugins.clear()
builtin_platform_plugins["cpu"] = lambda: f"{__package__}.vllm_platform.Platform"

_FLAGS = (
    f"--distributed-executor-backend {__package__}.vllm_executor.ScriptedExecutor "
    "--no-async-scheduling --no-enable-prefix-caching --no-enable-chunked-prefill --enforce-eager"
)
_SLOW_IMPORTS = (
    "vllm.entrypoints.cli.serve",
    "vllm.entrypoints.openai.api_server",
    "vllm.v1.engine.core",
    "vllm.v1.engine.async_llm",
)


def run_server(arguments, spawn):
    from vllm.entrypoints.cli.main import main

    os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = "spawn" if spawn else "fork"
    sys.argv = ["vllm", "serve", *arguments, *_FLAGS.split()]
    main()


if __name__ == "__main__":
    for module in _SLOW_IMPORTS:
        importlib.import_module(module)
    take_orders(run_server)
