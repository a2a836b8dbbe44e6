"""Judges a patch by the hidden tests. It needs no pydantic, so an export ships it as it is."""
