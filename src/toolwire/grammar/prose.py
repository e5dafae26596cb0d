"""Free text: anything but the spellings at which the parser would act."""

from __future__ import annotations

from collections.abc import Iterator

from toolwire.grammar.languages.patterns import whole
from toolwire.grammar.quotes import quoting
from toolwire.grammar.tree import (
    ANYTHING,
    SPACE,
    Again,
    Chars,
    Node,
    Prose,
    Text,
    alt,
    both,
    complement,
    rep,
    rule,
    seq,
    shortest_stops,
    without,
    words,
)
from toolwire.syntax import Elements, Format, Word
from toolwire.syntax.format import per_format
from toolwire.syntax.paths import Paths, Place, Step, paths

_BLANK = rep(SPACE)
ANY_NAME = whole(r"[\w.:/@$+-]+")


@per_format
def reasoning(format: Format) -> Prose:
    graph = paths(format)
    steps = [step for step in graph.steps(graph.prose["reasoning"]) if not step.draft]
    closers = shortest_stops(_acting(graph, steps))
    quotable = [marker for marker in format.markers if not any(marker in c for c in closers)]
    # The parser skips a repeated opener, but remarks on a damaged one.
    first = [step for step in graph.steps(graph.start_in_reasoning) if step.spelling]
    damaged = [step.spelling or "" for step in first if _may_need_repair(graph, step)]
    language = complement(seq(_BLANK, alt(*damaged), ANYTHING))
    # Only backticks directly around it quote the closer.
    quoted = Again("`", seq(words(closers), "`"), ANYTHING)
    return Prose(Text(language, closers, again=quoted), closers, tuple(quotable))


def _may_need_repair(graph: Paths, step: Step) -> bool:
    return any(found.repairs for found in (step, *graph.steps(step.to)))


@per_format
def content_stops(format: Format) -> tuple[str, ...]:
    graph = paths(format)
    steps = graph.steps(graph.prose["content"])
    # A call's tag in prose is left out, or casts doubt on a value before it that holds one.
    spellings = [getattr(place.item, "text", "") for place in graph.places if place.in_calls]
    tags = [text for text in spellings if text.startswith("<") and not format.opener]
    tags += [place.item.prefix for place in graph.places if isinstance(place.item, Elements)]
    return shortest_stops([*_acting(graph, [step for step in steps if not step.unmarked]), *tags])


def content(format: Format, *, blank: bool) -> Prose:
    """The text of the answer. Unless `blank`, it is more than whitespace."""
    known = _contents(format)
    return known[blank] if blank in known else known.setdefault(blank, _content(format, blank))


@per_format
def _contents(format: Format) -> dict[bool, Prose]:
    return {}


def _content(format: Format, blank: bool) -> Prose:
    graph = paths(format)
    inside = content_stops(format)
    drafts = [step for step in graph.steps(graph.prose["content"]) if step.unmarked]
    later = language = without(*[opening for step in drafts for opening in _openings(graph, step)])

    # More counts as a marker where no text has come yet.
    first = [step for place in _entrances(graph) for step in graph.steps(place)]
    unmarked = [opening for s in first if s.unmarked for opening in _openings(graph, s)]
    language = both(language, complement(seq(_BLANK, alt(*unmarked), ANYTHING)))
    leading = [text.lstrip() for text in _acting(graph, [s for s in first if not s.unmarked])]
    # xgrammar lets a stop token stand for the text that spells it.
    leading += () if blank else format.end_of_turn
    leading = [t for t in dict.fromkeys(leading) if t and not any(stop in t for stop in inside)]
    ends = (*inside, *leading)
    solid = ANYTHING if blank else seq(_BLANK, ~SPACE, ANYTHING)
    plain: Node = Text(
        both(language, solid, complement(seq(_BLANK, alt(*leading), ANYTHING))), inside
    )
    if blank and language == ANYTHING and all(stop[-1] in ">=" for stop in (*inside, *leading)):
        plain = _mentioning(inside, leading)
    tags = [text for text in leading if not text[0].isalnum()]
    unled = complement(seq(_BLANK, alt(*[text for text in leading if text not in tags]), ANYTHING))
    quoted, quotes = quoting(both(language, unled), later, (*inside, *tags))
    return Prose(alt(plain, quoted), ends, quotes=quotes)


def _mentioning(stops: tuple[str, ...], leading: list[str]) -> Node:
    """Text in which tags that count only at its start come after something else.

    xgrammar compiles this in a quarter of the time that an automaton for the start would take.
    """
    stretch = Text(ANYTHING, shortest_stops((*stops, *leading)))
    # These show that text has come, and cannot complete a stop that the stretch began.
    finals = Chars.of(stop[-1] for stop in stretch.stops)
    bracket = seq(~Chars.of(stop[-2] for stop in stretch.stops) - finals, ">")
    tags = rep(seq(_BLANK, words(leading)), 1)
    mention = alt(seq(~(SPACE | finals), tags), seq(bracket, tags))
    return seq(stretch, rep(rule(seq(mention, stretch))))


def ends(format: Format) -> tuple[str, ...]:
    return content(format, blank=True).ends


@per_format
def has_unmarked_calls(format: Format) -> bool:
    graph = paths(format)
    return any(step.unmarked for step in graph.steps(graph.start))


def _entrances(graph: Paths) -> list[Place]:
    """The places after which the answer's text can begin."""
    if graph.format.opener:
        return []

    def enters(step: Step) -> bool:
        return step.to is graph.prose["content"] and not (step.repairs or step.last_repairs)

    places = [graph.start, *graph.places]
    if has_unmarked_calls(graph.format):
        places = [place for place in places if not place.in_calls]  # No prose follows those.
    return [p for p in places if p.item not in graph.prose and any(map(enters, graph.steps(p)))]


def _acting(graph: Paths, steps: list[Step]) -> Iterator[str]:
    """The steps' spellings, but for those that lead nowhere without one of the others."""
    spellings = {step.spelling for step in steps}
    for step in steps:
        onward = graph.steps(step.to)
        words = [s.to for s in onward if isinstance(s.to.item, Word)]
        ends = {end.spelling for word in words for end in graph.steps(word)}
        if step.spelling and not (len(words) == len(onward) and ends and ends <= spellings):
            yield step.spelling


def _openings(graph: Paths, step: Step, seen: tuple[Place, ...] = ()) -> Iterator[Node]:
    """How a call that no marker opens begins, as far as the first word that shows it."""
    if step.to in seen or not step.to.in_calls:
        return
    if isinstance(step.to.item, Word):
        ends = [end.spelling for end in graph.steps(step.to) if end.spelling]
        yield seq(ANY_NAME, _BLANK, alt(*ends))
    elif step.spelling and step.spelling[0] in "\"'" and any(map(str.isalnum, step.spelling)):
        yield step.spelling
    elif step.spelling and not step.ends_call and step.spelling not in ")]}":
        for onward in graph.steps(step.to):
            for rest in _openings(graph, onward, (*seen, step.to)):
                yield seq(step.spelling, _BLANK, rest)
