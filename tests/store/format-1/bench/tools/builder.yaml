type: script
run: 'echo ''{"input": 20, "cache_read": 7, "cost_usd": 0.5}'' > "$BERBENCH_USAGE";
  [ "$MOOD" = unreachable ] && exit 75; echo "Editing 1.txt"; echo "$( [ "$MOOD" =
  cheerful ] && echo fixed || echo worse )" > 1.txt'
auth:
  env:
  - MOOD
