"""A vLLM executor that performs scripts in place of running workers."""

import time
from concurrent.futures import Future

from vllm.tokenizers import cached_tokenizer_from_config
from vllm.v1.executor.abstract import Executor
from vllm.v1.outputs import ModelRunnerOutput

from .scripts import Performance

_WORKER_ANSWERS = {
    "get_kv_cache_layer_configs": [{}],
    "get_supported_kv_cache_layouts": [["LBHNC"]],
    "get_supported_tasks": [("generate",)],
    "compile_or_warm_up_model": [],
}


class ScriptedExecutor(Executor):
    def _init_executor(self):
        self._tokenizer = cached_tokenizer_from_config(self.model_config)
        self._performances = {}
        self._scheduled = []

    def check_health(self):
        pass

    def collective_rpc(self, method, timeout=None, args=(), kwargs=None, non_block=False):
        return _answer(_WORKER_ANSWERS.get(method, [None]), non_block)

    def execute_model(self, scheduler_output, non_block=False):
        for request_id in scheduler_output.finished_req_ids & self._performances.keys():
            self._performances.pop(request_id).end()
        for new in scheduler_output.scheduled_new_reqs:
            self._performances[new.req_id] = Performance(self._tokenizer, new.prompt_token_ids)
        self._scheduled = list(scheduler_output.num_scheduled_tokens)
        return _answer(None if self._scheduled else ModelRunnerOutput(req_ids=[]), non_block)

    def sample_tokens(self, grammar_output, non_block=False):
        masks = {}
        if grammar_output:
            constrained = grammar_output.structured_output_request_ids
            masks = dict(zip(constrained, grammar_output.grammar_bitmask, strict=True))
        time.sleep(max(self._performances[request_id].delay for request_id in self._scheduled))
        sampled = []
        for request_id in self._scheduled:
            performance = self._performances[request_id]
            tokens = [performance.next_token(masks.get(request_id))]
            while len(tokens) < performance.step and not performance.has_ended_turn:
                tokens.append(performance.next_token())
            sampled.append(tokens)
        output = ModelRunnerOutput(req_ids=self._scheduled, sampled_token_ids=sampled)
        return _answer(output, non_block)


def _answer(value, as_future):
    if not as_future:
        return value
    future = Future()
    future.set_result(value)
    return future
