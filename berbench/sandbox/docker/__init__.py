"""Sandboxes as containers, on whichever engine the docker CLI would use."""
