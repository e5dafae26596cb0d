"""Which format a model writes, and whether its template and our parser agree."""

from toolwire.detection.choice import detect, format_for

__all__ = ["detect", "format_for"]
