"""A small model that must call a tool, decoded by transformers under toolwire's grammar.

pip install ".[local]" && python examples/constrained_transformers.py
"""

import llguidance
import llguidance.hf
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import toolwire

MODEL = "ibm-granite/granite-4.0-350m"
QUESTION = "We are six, and would like to sit outside on 2027-05-03."
SCHEMA = {
    "type": "object",
    "properties": {
        "day": {"type": "string", "format": "date"},
        "guests": {"type": "integer", "minimum": 1, "maximum": 12},
        "area": {"enum": ["inside", "outdoors"]},
    },
    "required": ["day", "guests", "area"],
}


class Masks:
    """A logits processor with a constraint, or None, for each row of the batch."""

    def __init__(self, tokenizer, vocabulary, constraints):
        added = tokenizer.get_added_vocab()
        special = {text: id for text, id in added.items() if vocabulary.is_special_token(id)}
        self.matchers = [
            c and llguidance.LLMatcher(vocabulary, c.lark(special)) for c in constraints
        ]
        self.started = False

    def __call__(self, ids, scores):
        for row, matcher in enumerate(self.matchers):
            if matcher and self.started and not matcher.is_stopped():
                matcher.consume_token(int(ids[row, -1]))
            if matcher:
                bias = torch.frombuffer(bytearray(matcher.compute_logit_bias()), dtype=torch.uint8)
                scores[row, bias == 0] = -torch.inf
        self.started = True
        return scores


def load(name):
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(name)
    return model, tokenizer, llguidance.hf.from_tokenizer(tokenizer, model.config.vocab_size)


def main():
    model, tokenizer, vocabulary = load(MODEL)
    format = toolwire.detect(tokenizer)
    function = {"name": "book_table", "parameters": SCHEMA, "strict": True}
    tools = [{"type": "function", "function": function}]
    prompt = tokenizer.apply_chat_template(
        [{"role": "user", "content": QUESTION}], tools, add_generation_prompt=True, tokenize=False
    )
    constraint = toolwire.constrain(format, tools, tool_choice="required", prompt=prompt)

    inputs = tokenizer([prompt, prompt], add_special_tokens=False, return_tensors="pt")
    masks = Masks(tokenizer, vocabulary, [None, constraint])
    output = model.generate(**inputs, logits_processor=[masks], max_new_tokens=100)
    for label, ids in zip(
        ("free", "constrained"), output[:, inputs.input_ids.shape[1] :], strict=True
    ):
        text, ended, _ = tokenizer.decode(ids).partition(tokenizer.eos_token)
        reply = toolwire.parse(
            text, format, tools, prompt=prompt, finish="stop" if ended else "length"
        )
        print(f"{label}:", [(call.name, call.arguments) for call in reply.calls] or reply.content)


if __name__ == "__main__":
    main()
