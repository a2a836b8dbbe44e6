revision: 1
# The version of a project that has no tools.lock. It is part of keys, so it never moves.
version: 2.1.358
hosts: [api.anthropic.com]
models:
  fable-5: {id: claude-fable-5, effort: &all [low, medium, high, xhigh, max]}
  opus-5: {id: claude-opus-5, effort: *all}
  opus-4-8: {id: claude-opus-4-8, effort: *all}
  opus-4-7: {id: claude-opus-4-7, effort: *all}
  sonnet-5: {id: claude-sonnet-5, effort: *all}
  opus-4-6: {id: claude-opus-4-6, effort: &older [low, medium, high, max]}
  sonnet-4-6: {id: claude-sonnet-4-6, effort: *older}
options:
  project_doc: {default: default, values: [default, none]}
  max_turns: {args: [--max-turns, "{value}"]}
