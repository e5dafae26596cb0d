import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.real.plugins.families import serve_family
from tests.real.rigs import ENGINES


@pytest.fixture(scope="session")
def both_engines():
    """Opens a client of each engine, serving the same family in the same way."""

    @contextlib.contextmanager
    def open_clients(format, **options):
        servers = [serve_family(engine, format, **options) for engine in ENGINES]
        with contextlib.ExitStack() as stack:
            with ThreadPoolExecutor() as pool:
                clients = list(pool.map(stack.enter_context, servers))
            yield clients

    return open_clients
