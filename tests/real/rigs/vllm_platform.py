"""A CPU platform for vLLM that needs none of its compiled kernels."""

from vllm.platforms.cpu import CpuPlatform


class Platform(CpuPlatform):
    @classmethod
    def check_and_update_config(cls, vllm_config):
        vllm_config.parallel_config.worker_cls = "unused"

    @classmethod
    def import_kernels(cls):
        pass
