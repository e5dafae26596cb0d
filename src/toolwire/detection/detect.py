"""Tells a model's format from its own files, the strongest evidence first."""

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from json import dumps
from typing import Any

from toolwire.detection.turns import Calls, Turn, prompt_for, same, tool, turn_for
from toolwire.formats import known_formats, resolve
from toolwire.message import Call, Message
from toolwire.models import ChatTemplate, Model, TemplateError
from toolwire.rendering import render
from toolwire.syntax import Format, Ids

_TOOLS = [tool("probe_tool", first={"type": "string"}, second={"type": "integer"})]
_CALL: Calls = [("probe_tool", {"first": "some text", "second": 7})]
# Tells the formats that frame a value with newlines from those that don't.
_CALL_WITH_NEWLINES: Calls = [("probe_tool", {"first": "\nsome text\n", "second": 7})]


def detect(model: Any) -> Format:
    """The format of a Hub id, a folder or a tokenizer. None of the model's code is run.

    Raises ValueError, with the candidates, if the model's files do not settle it.
    """
    model = model if isinstance(model, Model) else Model(model)
    template = model.template
    prompt = ""
    if template:
        with suppress(TemplateError):
            prompt = prompt_for(template, _TOOLS)
    evidence = "\n".join([prompt, *(template.sources if template else ()), *model.added_tokens])
    formats = [_with_suffix_in(evidence, format) for format in known_formats()]
    formats.remove(resolve("json"))  # No model writes it unless a constraint makes it.

    def signs(format: Format) -> int:
        typed = bool(format.model_types) and model.config.get("model_type") in format.model_types
        return typed + any(sign in evidence for sign in format.signs)

    if template and (fits := _reading_its_calls(template, formats)):
        # Formats that tie have all read what the model writes, so the one defined first will do.
        return max(fits, key=lambda format: (fits[format][0], signs(format), fits[format][1]))

    if template:
        candidates = _described_in("\n".join([prompt, *template.sources]), formats)
    else:
        candidates = _spelled_with(model.added_tokens, formats)
        model_type = model.config.get("model_type")
        candidates = [
            format for format in formats if model_type in format.model_types
        ] or candidates
    best = max(map(signs, candidates), default=0)
    candidates = [format for format in candidates if signs(format) == best]
    if len({_call_text(format) for format in candidates}) == 1:
        return candidates[0]

    name = model.name or "the model"
    if candidates:
        names = ", ".join(format.name for format in candidates)
        raise ValueError(f"cannot tell the format of {name}; name one of the candidates: {names}")
    source = "its chat template" if template else "it has no chat template, and its vocabulary"
    raise ValueError(
        f"{name} has no tool format that toolwire knows: {source} shows none. "
        "If it does call tools, name its format (see `toolwire formats`)"
    )


def _reading_its_calls(
    template: ChatTemplate, formats: list[Format]
) -> dict[Format, tuple[bool, bool]]:
    """The formats that read a call of the template's, and whether they do it exactly.

    The first flag is for a value's outer newlines, the second for the layout.
    """

    @cache
    def turn(ids: Ids, newlines: bool) -> Turn | None:
        with suppress(TemplateError):
            return turn_for(template, _TOOLS, _CALL_WITH_NEWLINES if newlines else _CALL, ids)
        return None

    fits = {}
    for format in formats:
        if (plain := turn(format.ids, False)) and same(plain.read(format), (_CALL, [])):
            framed = turn(format.ids, True)
            keeps_newlines = bool(framed and same(framed.read(format)[0], _CALL_WITH_NEWLINES))
            fits[format] = keeps_newlines, _call_text(format) in plain.text
    return fits


def _described_in(text: str, formats: list[Format]) -> list[Format]:
    """The formats whose markers a template spells out, though it writes no calls itself."""
    return _fullest(
        {
            format: markers
            for format in formats
            if (markers := _call_markers(format)) and all(marker in text for marker in markers)
            if any(marker[0] != '"' for marker in markers)
        }
    )


def _spelled_with(tokens: Iterable[str], formats: list[Format]) -> list[Format]:
    """The formats whose calls use the most of a vocabulary's added tokens."""
    markup = [token for token in tokens if len(token) > 4 and not token.isspace()]
    used = {f: {token for token in markup if token in _call_text(f)} for f in formats}
    return _fullest({format: tokens for format, tokens in used.items() if tokens})


def _fullest(found: dict[Format, set[str]]) -> list[Format]:
    return [key for key, mine in found.items() if not any(mine < other for other in found.values())]


@cache
def _call_text(format: Format) -> str:
    [(name, arguments)] = _CALL
    return render(Message(calls=[Call("", name, dumps(arguments))]), format).strip()


def _call_markers(format: Format) -> set[str]:
    return {marker for marker in format.markers if len(marker) > 4 and marker in _call_text(format)}


def _with_suffix_in(evidence: str, format: Format) -> Format:
    if not format.suffix:
        return format
    before, _, after = next(m for m in format.markers if format.suffix in m).partition(
        format.suffix
    )
    suffixes = re.findall(re.escape(before) + r"(:\w{1,32})?" + re.escape(after), evidence)
    suffix = max(suffixes, key=len, default=format.suffix)
    return format if suffix == format.suffix else format.with_suffix(suffix)
