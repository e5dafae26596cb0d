"""Let SGLang be imported without its media libraries, which need a CUDA build of torch."""

import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from unittest.mock import MagicMock

_ABSENT = ("torchvision", "soundfile", "sglang.srt.multimodal.exact_gpu_image_preprocess")


class _Mocks(MetaPathFinder, Loader):
    def find_spec(self, name, path, target=None):
        if name in _ABSENT or name.partition(".")[0] in _ABSENT:
            return ModuleSpec(name, self, is_package=True)
        return None

    def exec_module(self, module):
        mock = MagicMock()
        module.__getattr__ = lambda name: getattr(mock, name)


def mock_media_libraries():
    from transformers.utils import is_torchvision_available

    is_torchvision_available()  # cached, so that transformers goes on seeing the truth
    sys.meta_path.insert(0, _Mocks())
