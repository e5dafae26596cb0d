"""A stand-in for SGLang's scheduler that performs scripts, under SGLang's own grammar masks."""

import inspect
import time
from array import array
from concurrent.futures import Future
from types import SimpleNamespace

import zmq
from sglang.srt.configs.model_config import ModelConfig
from sglang.srt.constrained.base_grammar_backend import InvalidGrammarObject, create_grammar_backend
from sglang.srt.constrained.grammar_manager import GrammarManager
from sglang.srt.hf_transformers.tokenizer import get_tokenizer
from sglang.srt.managers import io_struct
from sglang.srt.parser.reasoning_parser import ReasoningParser
from sglang.srt.plugins import load_plugins
from sglang.srt.runtime_context import get_serving, publish

from .scripts import Performance

_CONSTRAINTS = {
    "json": "json_schema",
    "regex": "regex",
    "ebnf": "ebnf",
    "structural_tag": "structural_tag",
}
_EMPTY_OUTPUT = {
    name: None
    for name, field in inspect.signature(io_struct.BatchTokenIDOutput).parameters.items()
    if field.default is field.empty
}


def run_scheduler(server_args, port_args, gpu_id, tp_rank, pp_rank, dp_rank, pipe, *_, **__):
    load_plugins()
    publish(server_args, role="detokenizer")  # the scheduler's role needs devices
    scheduler = _Scheduler(server_args, port_args)
    limit = scheduler.model_config.context_len
    sizes = dict.fromkeys(("max_total_num_tokens", "max_req_len", "max_req_input_len"), limit)
    pipe.send({"status": "ready", **sizes})
    scheduler.run()


class _Scheduler:
    def __init__(self, server_args, port_args):
        self.model_config = config = ModelConfig.from_server_args(server_args)
        self.tokenizer = get_tokenizer(get_serving().tokenizer_path)
        self.think_end_ids = None
        if name := get_serving().reasoning_parser:
            detector = ReasoningParser(name, False, tokenizer=self.tokenizer).detector
            self.think_end_ids = detector.get_think_end_token_ids(self.tokenizer)
        self.grammars = create_grammar_backend(
            server_args,
            self.tokenizer,
            config.vocab_size,
            config.hf_eos_token_id,
            self.think_end_ids,
        )
        context = zmq.Context()
        self.inbox, self.outbox = context.socket(zmq.PULL), context.socket(zmq.PUSH)
        self.inbox.connect(port_args.scheduler_input_ipc_name)
        self.outbox.connect(port_args.detokenizer_ipc_name)
        self.answers = context.socket(zmq.PUSH)
        self.answers.connect(port_args.tokenizer_ipc_name)
        self.running = []

    def run(self):
        while True:
            while self.inbox.poll(0 if self.running else None):
                self.receive(io_struct.sock_recv(self.inbox))
            time.sleep(max((request.performance.delay for request in self.running), default=0))
            for request in self.running:
                io_struct.sock_send(self.outbox, request.step())
            self.running = [request for request in self.running if not request.finish]

    def receive(self, message):
        if isinstance(message, io_struct.TokenizedGenerateReqInput):
            self.running.append(_Request(self, message))
        elif isinstance(message, io_struct.BatchTokenizedGenerateReqInput):
            for part in message.batch:
                self.receive(part)
        elif isinstance(message, io_struct.GetInternalStateReq):
            state = io_struct.GetInternalStateReqOutput(internal_state={})
            io_struct.sock_send(self.answers, state)
        elif isinstance(message, io_struct.AbortReq):
            for request in self.running:
                if message.matches(request.input.rid):
                    request.finish = {"type": "abort", "message": "Aborted"}


class _Request:
    def __init__(self, scheduler, request):
        self.scheduler, self.input = scheduler, request
        self.sampling_params = request.sampling_params
        self.performance = Performance(scheduler.tokenizer, request.input_ids)
        self.output, self.finish, self.grammar = [], None, None
        for kind, field in _CONSTRAINTS.items():
            if (source := getattr(self.sampling_params, field)) is not None:
                full = kind == "ebnf" and self.sampling_params.ebnf_full_assistant
                self.compile(("full_assistant_ebnf" if full else kind, source))

    def compile(self, key):
        grammars = self.scheduler.grammars
        grammar, _ = grammars.get_cached_or_future_value(key, self.input.require_reasoning)
        if isinstance(grammar, Future):
            grammar = grammar.result()
            grammars.set_cache(key, grammar.copy())
        if isinstance(grammar, InvalidGrammarObject):
            message = f"Failed to compile {key[0]} grammar: {grammar.error_message}"
            self.finish = {"type": "abort", "message": message, "status_code": 400}
            return
        self.grammar = grammar
        manager = SimpleNamespace(
            scheduler=self.scheduler, _get_request_thinking_budget=lambda request: None
        )
        GrammarManager._apply_request_reasoning_config(manager, self)

    def step(self):
        start = len(self.output)
        while not self.finish and len(self.output) < start + self.performance.step:
            self.output.append(self.sample())
            self.finish = self.finish_reason()
        if self.finish:
            self.performance.end()
        return self.report(self.output[start:], first=start == 0)

    def sample(self):
        if self.grammar is None:
            return self.performance.next_token()
        mask = self.grammar.allocate_vocab_mask(self.scheduler.model_config.vocab_size, 1, "cpu")
        self.grammar.fill_vocab_mask(mask, 0)
        token = self.performance.next_token(mask[0].numpy())
        self.grammar.accept_token(token)
        return token

    def finish_reason(self):
        params, last = self.sampling_params, self.output[-1]
        if last in self.scheduler.model_config.hf_eos_token_id or last in (
            params.stop_token_ids or ()
        ):
            return {"type": "stop", "matched": last}
        if params.stop_strs:
            tail = self.scheduler.tokenizer.decode(self.output[-params.stop_str_max_len - 1 :])
            if matched := next((stop for stop in params.stop_strs if stop in tail), None):
                return {"type": "stop", "matched": matched}
        room = self.scheduler.model_config.context_len - len(self.input.input_ids)
        if len(self.output) >= min(room, params.max_new_tokens or room):
            return {"type": "length", "length": len(self.output)}
        return None

    def report(self, tokens, first):
        params = self.sampling_params
        header = io_struct.DetokenizeHeader(
            prompt_tail_ids=self.input.input_ids[-5:],
            skip_special_tokens=params.skip_special_tokens,
            spaces_between_special_tokens=params.spaces_between_special_tokens,
            no_stop_trim=params.no_stop_trim,
            http_worker_ipc=self.input.http_worker_ipc,
        )
        stats = io_struct.RequestOutputStats(
            prompt_tokens=len(self.input.input_ids),
            cached_tokens=0,
            cached_tokens_details=None,
            retraction_count=0,
            image_tokens=0,
            audio_tokens=0,
            video_tokens=0,
            time_stats=None,
        )
        fields = {
            "rids": [self.input.rid],
            "finished_reasons": [self.finish],
            "output_ids_flat": array("q", tokens),
            "output_ids_offsets": [0, len(tokens)],
            "detokenize_headers": [header if first else None],
            "request_stats": [stats if first or self.finish else None],
            "reasoning_tokens": [0],
            "completion_tokens": [len(self.output)],
        }
        return io_struct.BatchTokenIDOutput(**_EMPTY_OUTPUT | fields)
