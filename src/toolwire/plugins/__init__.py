"""Adapters that put the parser, the wire layer and the grammar inside vLLM and SGLang.

The modules here know no engine, and hold every decision. The two packages only translate.
"""
