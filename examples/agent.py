"""A small agent: the model calls two Python functions until it can answer.

pip install ".[local]" openai && toolwire serve
python examples/agent.py "What is the weather in Oslo?"
"""

import argparse
import json
import os
import sys
import time

import openai

FORECASTS = {"oslo": "4 C, sleet", "lisbon": "19 C, sunny", "tokyo": "11 C, cloudy"}
MAX_TURNS = 8


def get_weather(city):
    """Get the current weather in a city."""
    return FORECASTS.get(city.lower(), f"No forecast for {city}. Known: {', '.join(FORECASTS)}.")


def multiply(a, b):
    """Multiply two numbers."""
    return a * b


def declare(function, **types):
    properties = {name: {"type": kind} for name, kind in types.items()}
    parameters = {"type": "object", "properties": properties, "required": list(types)}
    declaration = {"name": function.__name__, "description": function.__doc__}
    return {"type": "function", "function": declaration | {"parameters": parameters}}


FUNCTIONS = {"get_weather": get_weather, "multiply": multiply}
TOOLS = [declare(get_weather, city="string"), declare(multiply, a="number", b="number")]


def run(call):
    """An error goes back to the model as the result, so that it can try again."""
    try:
        return str(FUNCTIONS[call.name](**json.loads(call.arguments)))
    except Exception as error:
        return f"Error: {error!r}"


def first_model(client, patience=120):
    """The gateway may still be loading its model."""
    for _ in range(patience):
        try:
            return client.models.list().data[0].id
        except openai.APIConnectionError:
            time.sleep(1)
    sys.exit(f"Nothing answers at {client.base_url}. Start `toolwire serve` first.")


def main():
    parser = argparse.ArgumentParser(description="Ask a model that can call tools.")
    parser.add_argument("question", nargs="?", default="What is the weather in Oslo?")
    parser.add_argument("--url", default="http://127.0.0.1:8000/v1")
    args = parser.parse_args()

    client = openai.OpenAI(base_url=args.url, api_key=os.environ.get("TOOLWIRE_API_KEY") or "none")
    model = first_model(client)
    messages = [{"role": "user", "content": args.question}]
    for _ in range(MAX_TURNS):
        [choice] = client.chat.completions.create(
            model=model, messages=messages, tools=TOOLS, temperature=0, max_tokens=512
        ).choices
        messages.append(choice.message)
        if not choice.message.tool_calls:
            print(choice.message.content or "")
            return
        for call in choice.message.tool_calls:
            result = run(call.function)
            print(f"{call.function.name}({call.function.arguments}) -> {result}")
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    sys.exit(f"The model gave no answer in {MAX_TURNS} turns.")


if __name__ == "__main__":
    main()
