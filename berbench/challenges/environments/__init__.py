"""The environment of a past commit, derived from its own files and written as a Dockerfile.

`commit` holds what is known and what is open to choice. Each language's module turns those into
steps, `dockerfile` joins them, `ladder` changes the choices after a failure, and `search` tries
one after another until the challenge has a proof.
"""
