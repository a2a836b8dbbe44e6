"""The build graph: the only code that knows doit, and the executors that its tasks call."""
