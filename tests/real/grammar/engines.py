"""xgrammar and llama.cpp behind the interface of tests/grammar/backends.py."""

import atexit
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import gguf
import xgrammar

from tests.grammar.backends import END, Matcher, set_bits


class Xgrammar(Matcher):
    def __init__(self, constraint):
        super().__init__(constraint)
        self.compiled = self.compile(constraint)
        self.mask = xgrammar.allocate_token_bitmask(1, self.vocabulary.end + 1)

    def compile(self, constraint):
        return compiler(self.vocabulary).compile_structural_tag(constraint.structural_tag())

    def reset(self):
        self.matcher = xgrammar.GrammarMatcher(self.compiled)

    def take(self, id):
        # The mask is what an engine obeys, and lookahead hints act on it alone.
        return id in self.allowed() and self.matcher.accept_token(id)

    def allowed(self):
        self.matcher.fill_next_token_bitmask(self.mask)
        return set_bits(self.mask.numpy().tobytes()) & self.vocabulary.everything


@cache
def compiler(words):
    info = xgrammar.TokenizerInfo(
        [*words.tokens, words.end_text.encode()], stop_token_ids=[words.end]
    )
    return xgrammar.GrammarCompiler(info, max_threads=1)


class LlamaCpp(Matcher):
    """One at a time: a new grammar takes the place of the last."""

    def __init__(self, constraint):
        super().__init__(constraint)
        self.process = _sampler(self.vocabulary)
        grammar = constraint.gbnf().encode()
        assert self._ask(b"G %d\n%s" % (len(grammar), grammar)) == [1], "llama.cpp refused it"

    def _ask(self, command):
        self.process.stdin.write(command + b"\n")
        self.process.stdin.flush()
        answer = self.process.stdout.readline()
        assert answer, "llama.cpp crashed"
        return list(map(int, answer.split()))

    def reset(self):
        self._ask(b"R")

    def take(self, id):
        return self._ask(b"T %d" % id) == [1]

    def allowed(self):
        return set(self._ask(b"M"))


@cache
def _program():
    """Builds llama_grammar.c against the llama.cpp whose server is on the PATH."""
    beside_python = str(Path(sys.executable).parent)
    server = shutil.which("llama-server") or shutil.which("llama-server", path=beside_python)
    assert server, "llama.cpp is not installed; .ci/setup-engines installs it"
    prefix, folder = Path(server).resolve().parents[1], Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder)
    source, program = Path(__file__).with_name("llama_grammar.c"), folder / "llama_grammar"
    libraries = [f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lllama"]
    subprocess.run(["cc", source, "-o", program, f"-I{prefix}/include", *libraries], check=True)
    return program


_running = {}


def _sampler(words):
    if words not in _running:
        _stop()
        _write_vocabulary(path := _program().with_name("vocabulary.gguf"), words)
        pipe = subprocess.PIPE
        _running[words] = subprocess.Popen(
            [_program(), path], stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL
        )
    return _running[words]


@atexit.register
def _stop():
    while _running:
        _running.popitem()[1].communicate()


def _write_vocabulary(path, words):
    # Byte-level BPE spells each byte as a printable character.
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printable]
    letters = dict(zip(printable + others, printable + list(range(256, 324)), strict=True))
    tokens = [token.decode("latin-1").translate(letters) for token in words.tokens]

    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list([*tokens, END])
    writer.add_token_types([gguf.TokenType.NORMAL] * len(tokens) + [gguf.TokenType.CONTROL])
    writer.add_token_merges(["t e"])
    writer.add_bos_token_id(words.end)
    writer.add_eos_token_id(words.end)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
