"""`toolwire serve`: OpenAI's chat completions over an engine's raw completions.

A request is first turned into a plan, in another process (`pool`, `planner`): its prompt's token
ids and its constraint, as the engine wants them. The event loop then only moves text: from a
back end, through a `reply`, to the client (`app`).
"""
