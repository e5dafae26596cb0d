"""A small model that must call a tool, decoded by transformers under toolwire's grammar.

pip install ".[local]" && python examples/constrained_transformers.py
"""

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import toolwire
from toolwire.transformers import GrammarProcessor, PerPrompt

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


def load(name):
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    return model, AutoTokenizer.from_pretrained(name)


def main():
    model, tokenizer = load(MODEL)
    format = toolwire.detect(tokenizer)
    function = {"name": "book_table", "parameters": SCHEMA, "strict": True}
    tools = [{"type": "function", "function": function}]
    messages = [{"role": "user", "content": QUESTION}]
    inputs = tokenizer.apply_chat_template(
        [messages, messages], tools, add_generation_prompt=True, return_tensors="pt"
    )

    # The first row is free and the second is constrained. To hold every row, pass `grammar` itself.
    grammar = GrammarProcessor(format, tools, tokenizer=tokenizer, tool_choice="required")
    processor = PerPrompt([None, grammar])
    output = model.generate(**inputs, logits_processor=[processor], max_new_tokens=100)

    for label, prompt, row in zip(("free", "constrained"), inputs.input_ids, output, strict=True):
        ids = row[len(prompt) :]
        reply = toolwire.parse_tokens(ids, format, tools, tokenizer=tokenizer, prompt=prompt)
        print(f"{label}:", [(call.name, call.arguments) for call in reply.calls] or reply.content)


if __name__ == "__main__":
    main()
