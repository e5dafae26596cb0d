import pytest

from tests.real.gateway.llama import convert
from toolwire.cli.serve import DEFAULT_MODEL


@pytest.fixture(scope="session")
def granite_gguf(tmp_path_factory):
    path = tmp_path_factory.mktemp("gguf") / "granite-4.0-350m-Q8_0.gguf"
    convert(DEFAULT_MODEL, path)
    yield path
    path.unlink()
