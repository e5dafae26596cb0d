"""What a benchmark needs of a parser."""

import json
from collections import defaultdict

from benchmarks.workloads import Result


class Peer:
    """One request to one parser.

    The constructor and `chunk` do what a server has done before it parses, and are not timed.
    `stream` and `whole` are timed: they build the parser, and give its own output objects.
    """

    formats = None  # all

    def __init__(self, reply):
        self.reply = reply

    def chunk(self, pieces):
        """What `stream` takes for a step of these tokens."""
        return "".join(pieces)

    def stream(self, chunks):
        raise NotImplementedError

    def whole(self):
        raise NotImplementedError

    def read(self, output):
        """An output as deltas: ("reasoning" | "content", text) or (call index, name, arguments)."""
        raise NotImplementedError

    def result(self, outputs):
        """Join the outputs as an OpenAI client does."""
        texts, calls = defaultdict(list), defaultdict(list)
        for output in outputs:
            for key, *parts in self.read(output):
                (texts if isinstance(key, str) else calls)[key].append(parts)
        return Result(
            _joined(texts["reasoning"], 0).strip(),
            _joined(texts["content"], 0).strip(),
            [(_joined(parts, 0), _decoded(_joined(parts, 1))) for parts in calls.values()],
        )


def _joined(rows, column):
    return "".join(row[column] or "" for row in rows)


def _decoded(arguments):
    try:
        return json.loads(arguments)
    except ValueError:
        return arguments
