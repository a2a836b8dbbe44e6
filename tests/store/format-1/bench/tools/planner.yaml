type: script
run: 'echo "Say fixed." > "$BERBENCH_HANDOVER/plan.md"; echo ''{"input": 10, "output":
  5, "cost_usd": 0.25}'' > "$BERBENCH_USAGE"'
pre: echo prepared > pre.txt
