"""A stand-in for SGLang's scheduler that performs scripts, under SGLang's own grammar masks.

The request objects, their stop check and the grammar manager are SGLang's.
"""

import inspect
import time
from array import array
from types import SimpleNamespace

import zmq
from sglang.srt.configs.model_config import ModelConfig
from sglang.srt.constrained.grammar_manager import GrammarManager
from sglang.srt.hf_transformers.tokenizer import get_tokenizer
from sglang.srt.managers import io_struct
from sglang.srt.managers.req import FINISH_ABORT, Req
from sglang.srt.parser.reasoning_parser import ReasoningParser
from sglang.srt.plugins import load_plugins
from sglang.srt.runtime_context import get_parallel, get_serving, get_spec, publish
from sglang.srt.speculative.uno_validation import validate_uno_request

from .scripts import Performance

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
        self.server_args, serving = server_args, get_serving()
        self.tokenizer = get_tokenizer(
            serving.tokenizer_path,
            tokenizer_mode=serving.tokenizer_mode,
            trust_remote_code=server_args.trust_remote_code,
        )
        if name := serving.reasoning_parser:
            detector = ReasoningParser(name, False, tokenizer=self.tokenizer).detector
            config.think_end_ids = detector.get_think_end_token_ids(self.tokenizer) or None
        self.dp_tp_group = SimpleNamespace(world_size=1, first_rank=0, is_first_rank=True)
        self.dp_tp_cpu_group = self.pp_group = None
        get_parallel().override_permanently(pp_rank=0, tp_rank=0)
        self.grammars = GrammarManager(self)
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
            # As in SGLang, the other requests go on while a grammar compiles.
            if self.grammars.has_waiting_grammars():
                self.grammars.grammar_queue._leave(self.grammars.get_ready_grammar_requests())
            compiling = set(map(id, self.grammars.grammar_queue))
            ready = [request for request in self.running if id(request.req) not in compiling]
            time.sleep(max((request.performance.delay for request in ready), default=0))
            for request in ready:
                io_struct.sock_send(self.outbox, request.step())
            self.running = [request for request in self.running if not request.req.finished()]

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
                    request.req.to_finish = FINISH_ABORT("Aborted")


class _Request:
    def __init__(self, scheduler, request):
        self.scheduler, self.input = scheduler, request
        self.performance = Performance(scheduler.tokenizer, request.input_ids)
        config, params = scheduler.model_config, request.sampling_params
        room = config.context_len - len(request.input_ids)
        params.max_new_tokens = min(room, params.max_new_tokens or room)
        self.req = req = Req(
            request.rid,
            "",
            request.input_ids,
            params,
            require_reasoning=request.require_reasoning,
            eos_token_ids=config.hf_eos_token_id,
            vocab_size=config.vocab_size,
        )
        req.tokenizer = scheduler.tokenizer
        if get_spec().speculative_algorithm == "UNO" and (error := validate_uno_request(req)):
            req.set_finish_with_abort(error)
        else:
            scheduler.grammars.process_req_with_grammar(req)

    def step(self):
        req, start = self.req, len(self.req.output_ids)
        while not req.finished() and len(req.output_ids) < start + self.performance.step:
            if not req.to_finish:
                req.output_ids.append(self.sample())
            req.update_finish_state()
        if req.finished():
            self.performance.end()
        return self.report(req.output_ids[start:], first=start == 0)

    def sample(self):
        if (grammar := self.req.grammar) is None:
            return self.performance.next_token()
        mask = grammar.allocate_vocab_mask(self.scheduler.model_config.vocab_size, 1, "cpu")
        grammar.fill_vocab_mask(mask, 0)
        token = self.performance.next_token(mask[0].numpy())
        grammar.accept_token(token)
        return token

    def report(self, tokens, first):
        params = self.req.sampling_params
        finish = self.req.finished_reason.to_json() if self.req.finished() else None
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
            "finished_reasons": [finish],
            "output_ids_flat": array("q", tokens),
            "output_ids_offsets": [0, len(tokens)],
            "detokenize_headers": [header if first else None],
            "request_stats": [stats if first or finish else None],
            "reasoning_tokens": [0],
            "spec_verify_ct": [0],
            "completion_tokens": [len(self.req.output_ids)],
        }
        return io_struct.BatchTokenIDOutput(**_EMPTY_OUTPUT | fields)
