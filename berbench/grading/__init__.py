"""Judges a patch by the hidden tests.

An export ships these files as they are, to run on a bare Python. So they import only the standard
library, pathspec, tomlkit and those of our modules that do the same: no records and no recipes.
"""
