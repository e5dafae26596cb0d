"""Refuses an engine whose hooks are not the ones that a plugin was written for."""

import inspect
import pkgutil
from collections.abc import Mapping
from importlib.metadata import version


def require_hooks(engine: str, tested_version: str, hooks: Mapping[str, str]) -> None:
    """`hooks` maps a dotted name to the parameters that its signature must begin with.

    The hooks decide, not the version: most releases leave them alone.
    """
    changes = [change for hook in hooks.items() if (change := _change(*hook))]
    if changes:
        raise RuntimeError(
            f"toolwire's plugin cannot run in {engine} {version(engine)}: {'; '.join(changes)}. "
            f"It is tested with {engine} {tested_version}."
        )


def _change(name: str, parameters: str) -> str | None:
    try:
        hook = pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        return f"{name} is gone"
    expected = parameters.split()
    if expected and list(inspect.signature(hook).parameters)[: len(expected)] != expected:
        return f"{name} no longer takes ({', '.join(expected)})"
    return None
