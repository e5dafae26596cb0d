"""Reads a damaged call, in whatever dialect, where the tools' schemas leave it one reading."""
