"""The benchmark's formats as `response_template`s for transformers, written for the benchmark."""


def _template(call, **other_fields):
    fields = {
        "reasoning_content": {"open": "<think>", "close": "</think>"},
        "content": {"repeats": True, "join": ""},
        "tool_calls": {"repeats": True, **call},
    }
    return {"start_anchor": "<assistant>", "fields": fields | other_fields}


def _named(opener, closer, **content):
    function = {"name": "{name}", "arguments": "{content}"}
    transform = {"type": "function", "function": function}
    return {"open_pattern": opener, "close": closer, "transform": transform, **content}


def _tags(pattern):
    return {"content": "xml-inline", "content_args": {"tag_pattern": pattern}}


def _dsml(section):
    call = _named(
        rf'(?:<｜DSML｜{section}>\n)?<｜DSML｜invoke name="(?P<name>[^"]+)">',
        "</｜DSML｜invoke>",
        **_tags(
            r'<｜DSML｜parameter name="(?P<key>[^"]+)" string="\w+">(?P<value>.*?)'
            "</｜DSML｜parameter>"
        ),
    )
    return _template(call, section_end={"open": f"</｜DSML｜{section}>"})


TEMPLATES = {
    "glm47": _template(
        _named(
            r"<tool_call>(?P<name>[^<]+)(?=<)",
            "</tool_call>",
            **_tags(r"<arg_key>(?P<key>.*?)</arg_key><arg_value>(?P<value>.*?)</arg_value>"),
        )
    ),
    "qwen3_coder": _template(
        _named(
            r"<tool_call>\n<function=(?P<name>[^>]+)>",
            "</tool_call>",
            **_tags(r"<parameter=(?P<key>[^>]+)>\n(?P<value>.*?)\n</parameter>"),
        )
    ),
    "hermes": _template(
        {
            "open": "<tool_call>",
            "close": "</tool_call>",
            "content": "json",
            "transform": {"type": "function", "function": "{content}"},
        }
    ),
    "deepseek_v32": _dsml("function_calls"),
    "deepseek_v4": _dsml("tool_calls"),
    "kimi_k2": _template(
        _named(
            r"(?:<\|tool_calls_section_begin\|>)?<\|tool_call_begin\|>"
            r"functions\.(?P<name>[^:]+):\d+<\|tool_call_argument_begin\|>",
            "<|tool_call_end|>",
            content="json",
        ),
        section_end={"open": "<|tool_calls_section_end|>"},
    ),
}
