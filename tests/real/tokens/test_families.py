"""Turns that `tml-renderers` wrote, read from their ids."""

import json

import pytest

from tests.real.rendered import FAMILIES, TOOLS, TURNS, Turn, family
from toolwire import Message, TokenParser, parse_tokens

pytestmark = pytest.mark.parametrize("name", FAMILIES)


def turn_of(message):
    assert message.notes == []
    calls = [(call.name, json.loads(call.arguments)) for call in message.calls]
    return Turn(message.reasoning, message.content, calls)


def test_each_turn_is_read_back(name):
    model = family(name)
    for turn in TURNS.values():
        prompt, reply = model.render(turn)
        options = {"tokenizer": model.vocabulary.tokenizer, "prompt": prompt}
        parser = TokenParser(model.format, TOOLS, **options)
        events = [event for id in reply for event in parser.feed([id])]
        assert parser.ended
        streamed = Message.from_events(events + parser.finish())
        whole = parse_tokens(reply, model.format, TOOLS, **options)
        # Unlike ==, repr tells False from 0.
        assert repr(turn_of(streamed)) == repr(turn_of(whole)) == repr(turn)


def test_each_value_has_its_tokens(name):
    model = family(name)
    for turn in TURNS.values():
        prompt, reply = model.render(turn)
        options = {"tokenizer": model.vocabulary.tokenizer, "prompt": prompt, "spans": True}
        spans = parse_tokens(reply, model.format, TOOLS, **options).spans
        assert [0, *(s.end for s in spans)] == [*(s.start for s in spans), len(reply)]
        values = [span for span in spans if span.key]
        keys = [(call, key) for call, (_, arguments) in enumerate(turn.calls) for key in arguments]
        assert [(span.call, span.key) for span in values] == keys
        for span in values:
            value = turn.calls[span.call][1][span.key]
            if isinstance(value, str) and value:
                ids, quoted = reply[span.start : span.end], json.dumps(value, ensure_ascii=False)
                whole, *shorter = map(model.vocabulary.decode, (ids, ids[1:], ids[:-1]))
                spelling = quoted if quoted in whole else value
                assert spelling in whole and not any(spelling in text for text in shorter)


def test_every_stop_token_is_padding(name):
    model = family(name)
    prompt, reply = model.render(TURNS["answer"])
    options = {"tokenizer": model.vocabulary.tokenizer, "prompt": prompt}
    for end in model.end_ids:
        assert turn_of(parse_tokens([*reply[:-1], end], model.format, **options)) == TURNS["answer"]
