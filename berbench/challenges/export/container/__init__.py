"""What runs inside an exported image: berbench's own grader, on nothing but Python and git.

The names here are those that the export and its grader must agree on.
"""

import re

OWN = "/berbench/export"  # root's alone
RUN = f"{OWN}/run"
CHANGE = f"{OWN}/change"  # what Harbor carries from the agent's container to the verifier's

VERDICT = "berbench::verdict"
"""A SWE-bench test that passes only if the whole grade does, exit codes included."""

# SWE-bench's log parser drops or joins these, or takes them for its own markers.
_MANGLED = re.compile(r"[^ -~]|%|(?<![!-~]) | $|>(?=>)|\[(?=\d+m)")


def swebench_id(test: str) -> str:
    return _MANGLED.sub(lambda found: "".join(f"%{byte:02X}" for byte in found[0].encode()), test)
