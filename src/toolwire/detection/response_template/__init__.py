"""Hugging Face's `response_template`, translated into a description.

A response template says only how to read, and passes over whatever its patterns skip. So it
gives the parts of a turn and the anchors between them, and a sample that the chat template
writes gives their exact spelling. None of its patterns is ever run.
"""

from toolwire.detection.response_template.translation import confirmed, translated

__all__ = ["confirmed", "translated"]
