"""Which format a model writes, and whether its template and our parser agree."""

from toolwire.detection.detect import detect

__all__ = ["detect"]
