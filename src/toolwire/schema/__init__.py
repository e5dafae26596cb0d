"""The one reading of JSON Schema that the parser and the grammar share."""

from toolwire.schema.document import Document, Problem
from toolwire.schema.normal import ALL_TYPES, Branch, Schema, json_type, normalise

__all__ = ["ALL_TYPES", "Branch", "Document", "Problem", "Schema", "json_type", "normalise"]
