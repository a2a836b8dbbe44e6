"""The files, and parts of files, through which a patch could steer its own tests."""
