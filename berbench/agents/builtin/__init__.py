"""The built-in agents: for each, a YAML file and a module.

The module of a native CLI is an `Adapter`. That of an agent in `SHIPPED` is run by `Script`, and
has a `command`, the `EFFORTS` that it can pass on, and a `revision` once that is more than 1.
"""
