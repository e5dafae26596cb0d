"""The real vLLM and SGLang servers on a CPU, with a scripted model in place of the weights.

    model = standin_model(folder, special_tokens=["<arg_key>"])
    with serve("vllm", model, "--reasoning-parser", "toolwire-glm47") as server:
        script = server.script("Hello.")
        ...  # send any request whose prompt contains script.cue

vLLM runs everything but its model runner. SGLang runs everything but its scheduler, whose grammar
manager and stop check the rig drives. Both apply their real xgrammar masks to the scripted model.
"""

from .models import TOKENIZER, mistral_model, standin_model
from .scripts import Script
from .servers import ENGINES, Server, StartupError, serve

__all__ = [
    "ENGINES",
    "TOKENIZER",
    "Script",
    "Server",
    "StartupError",
    "mistral_model",
    "serve",
    "standin_model",
]
