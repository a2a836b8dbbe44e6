"""The files that users write: their models, how they are read, and how they are layered."""
