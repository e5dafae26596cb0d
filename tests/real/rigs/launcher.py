"""Start servers by forking a process that has imported the engine, which is most of a start-up.

An order is a line of JSON on standard input. The answer is the server's process id.
"""

import gc
import json
import os
import sys
import traceback

ANSWER = "started "


def take_orders(run_server):
    """`run_server(arguments, spawn)` runs in the fork, with no plugin loaded yet."""
    gc.freeze()
    for line in sys.stdin:
        order = json.loads(line)
        if fork := os.fork():
            os.waitpid(fork, 0)
            continue
        # A second fork gives the server a group of its own, and leaves this process no zombie.
        if server := os.fork():
            print(f"{ANSWER}{server}", flush=True)
            os._exit(0)
        os.setsid()
        log = os.open(order["log"], os.O_WRONLY | os.O_APPEND)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(log, 1)
        os.dup2(log, 2)
        os.environ.update(order["environment"])
        try:
            run_server(order["arguments"], order["spawn"])
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)
