"""What the stand-in model writes.

A test saves a script in a folder that the server can read, and puts the script's cue anywhere in
the prompt. So a request needs no extra field, and may pass through a proxy.
"""

import json
import os
import re
import time
import uuid
from collections import deque
from pathlib import Path

FOLDER_VARIABLE = "RIG_SCRIPTS"
_CUE = re.compile(r"script-[0-9a-f]{32}")
_CONTROL = re.compile(r"(\[/?[A-Z_]{4,}\])")


class Script:
    """The test's side of a script."""

    def __init__(self, folder, texts, step, delay):
        self.cue = f"script-{uuid.uuid4().hex}"
        self._path = Path(folder, self.cue)
        self._path.write_text(json.dumps({"texts": texts, "step": step, "delay": delay}))

    def outcome(self, timeout=30):
        """Wait for a request to end, and return its `prompt` and what the model had `written`."""
        path = self._path.with_suffix(".outcome")
        deadline = time.monotonic() + timeout
        while not path.exists():
            if time.monotonic() > deadline:
                raise TimeoutError("The server has ended no request with this script's cue.")
            time.sleep(0.01)
        outcome = json.loads(path.read_text())
        path.unlink()
        return outcome


class Performance:
    """The server's side: one request's model."""

    def __init__(self, tokenizer, prompt_ids):
        self._tokenizer = tokenizer
        self._prompt = self._decode(prompt_ids)
        cues = _CUE.findall(self._prompt)
        self._path = Path(os.environ[FOLDER_VARIABLE], cues[-1] if cues else "unscripted")
        script = {"texts": ["No script."], "step": 1, "delay": 0}
        if cues:
            script = json.loads(self._path.read_text())
        self.step, self.delay = script["step"], script["delay"]
        first, *self._fallbacks = script["texts"]
        self._plan = self._tokens(first)
        self._written = []

    def next_token(self, mask=None):
        """The script's next token. `mask` is a row of an xgrammar bitmask."""
        while not _allows(mask, self._plan[0]):
            self._plan = self._fall_back(mask)
        self._written.append(self._plan.popleft() if len(self._plan) > 1 else self._plan[0])
        return self._written[-1]

    @property
    def has_ended_turn(self):
        return self._written[-1:] == [self._tokenizer.eos_token_id]

    def end(self):
        written = self._written[:-1] if self.has_ended_turn else self._written
        draft = self._path.with_suffix(".draft")
        draft.write_text(json.dumps({"prompt": self._prompt, "written": self._decode(written)}))
        draft.rename(self._path.with_suffix(".outcome"))

    def _fall_back(self, mask):
        written = self._decode(self._written)
        while self._fallbacks:
            text = self._fallbacks.pop(0)
            if text.startswith(written):
                return self._tokens(text.removeprefix(written))
        end = self._tokenizer.eos_token_id
        anything = (token for token in (end, *range(32 * len(mask))) if _allows(mask, token))
        return deque([next(anything), end])

    def _tokens(self, text):
        # Mistral's tokenizers never encode text to a control token, and are told by their class.
        is_mistral = "Mistral" in type(self._tokenizer).__name__
        ids = []
        for number, part in enumerate(_CONTROL.split(text) if is_mistral else [text]):
            if number % 2:
                ids.append(self._tokenizer.convert_tokens_to_ids(part))
            else:
                ids += self._tokenizer.encode(part, add_special_tokens=False)
        return deque([*ids, self._tokenizer.eos_token_id])

    def _decode(self, ids):
        return self._tokenizer.decode(list(ids), skip_special_tokens=False)


def _allows(mask, token):
    return mask is None or int(mask[token >> 5]) >> (token & 31) & 1
