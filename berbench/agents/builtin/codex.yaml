revision: 1
# The version of a project that has no tools.lock. It is part of keys, so it never moves.
version: 0.169.0
hosts: [api.openai.com]
models:
  gpt-5.6-sol: {effort: &all [low, medium, high, xhigh, max, ultra]}
  gpt-5.6-terra: {effort: *all}
  gpt-5.6-luna: {effort: *all}
options:
  project_doc: {default: default, values: [default, none]}
