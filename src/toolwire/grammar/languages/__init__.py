"""Regular languages: of patterns, formats and numbers, and as automata."""
