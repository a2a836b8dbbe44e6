type: workflow
steps:
- name: plan
  tool: planner
- name: build
  tool: builder
