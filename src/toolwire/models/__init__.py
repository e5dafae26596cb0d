"""A model's settings, vocabulary and chat template, read without torch or the model's own code."""

from toolwire.models.ends import end_of_turn_ids
from toolwire.models.files import AddedToken, Model
from toolwire.models.template import ChatTemplate, Template, TemplateError

__all__ = ["AddedToken", "ChatTemplate", "Model", "Template", "TemplateError", "end_of_turn_ids"]
