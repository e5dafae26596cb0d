"""A tree in the notations of xgrammar, llama.cpp and llguidance."""
