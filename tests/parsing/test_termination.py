"""Every parse ends."""

import pytest

import toolwire
from tests import samples
from toolwire.parsing.machine import Machine


@pytest.mark.parametrize("format", toolwire.format_names())
def test_every_prefix_ends(format, monkeypatch):
    fail, retreats = Machine.fail, []

    def counted(machine, *arguments):
        retreats.append(machine)
        assert len(retreats) < 100
        fail(machine, *arguments)

    monkeypatch.setattr(Machine, "fail", counted)
    text = samples.written(format, samples.CALLS[0])
    for size in range(len(text)):
        for finish in ("stop", "length"):
            retreats.clear()
            toolwire.parse(text[:size], format, samples.TOOLS, reasoning_open=True, finish=finish)
