"""What one request's grammar may cost.

Work is counted, never timed, so that a request always gives the same grammar. A unit is about a
microsecond, or less. What a cache spares is counted all the same.
"""

from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager

STRUCTURE = 150_000
"""Values, keys and constants. Their characters count too, because each is a state to compile."""
STRUCTURE_PER_TOOL = 10
OUTLINES = 40_000
"""For the types and required keys of what did not fit."""
REFINEMENTS = 200_000
"""Building automata, and taking conditions apart. A keyword that gets none is left out."""
MASKS = 700_000
"""xgrammar's passes over a vocabulary of 100,000 tokens, for the states of automata."""
MASKS_FOR_ONE = 500_000

VALUE, OBJECT, KEY, CONSTANT, CHARACTER = 40, 30, 15, 2, 2
"""What each takes of `STRUCTURE`."""


class OverBudget(Exception):
    pass


class Budget:
    def __init__(self, tools: int) -> None:
        self._structure = STRUCTURE + STRUCTURE_PER_TOOL * tools
        self._set_aside = 0
        self._outlines = OUTLINES
        self._outlining = False
        self._waived = False
        self._refinements = REFINEMENTS
        self._masks = MASKS
        self._paid: set[Hashable] = set()

    def begin_tool(self, *, takes_all: bool) -> None:
        """Unless a tool may take all that is left, half is set aside for those after it."""
        self._set_aside = 0 if takes_all else self._structure // 2

    def spend(self, work: int) -> None:
        """Takes nothing, and raises, if the work is more than is left."""
        if self._waived:
            return
        if work <= self._structure - self._set_aside:
            self._structure -= work
        elif self._outlining and work <= self._outlines:
            self._outlines -= work
        else:
            raise OverBudget

    @contextmanager
    def outlining(self) -> Iterator[None]:
        before, self._outlining = self._outlining, True
        try:
            yield
        finally:
            self._outlining = before

    @contextmanager
    def waived(self) -> Iterator[None]:
        """For the free value, which is built once and is what all else falls back to."""
        before, self._waived = self._waived, True
        try:
            yield
        finally:
            self._waived = before

    def may_refine(self, key: Hashable = None) -> bool:
        return self._refinements > 0 or key in self._paid

    def refined(self, work: int, key: Hashable = None) -> None:
        """Work that is done, which its own cap kept small. Under a key it counts only once."""
        if key not in self._paid:
            self._refinements -= work
        if key is not None:
            self._paid.add(key)

    def buy_masks(self, prices: Iterable[tuple[Hashable, int]], most: int = MASKS_FOR_ONE) -> bool:
        """Pays for all of these that are new, or for none if they cost more than `most`."""
        new = {key: price for key, price in prices if key not in self._paid}
        if (total := sum(new.values())) > min(most, self._masks):
            return False
        self._masks -= total
        self._paid.update(new)
        return True
