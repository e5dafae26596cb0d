"""A model's settings, vocabulary and chat template, read without torch or the model's own code."""

from toolwire.models.ends import end_of_turn_ids
from toolwire.models.files import AddedToken, Model
from toolwire.models.template import ChatTemplate, TemplateError

__all__ = ["AddedToken", "ChatTemplate", "Model", "TemplateError", "end_of_turn_ids"]
