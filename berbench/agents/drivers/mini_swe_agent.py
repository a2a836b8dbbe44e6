# mypy: ignore-errors
"""Runs mini-swe-agent in the sandbox, with the prompt on stdin, and prints its steps as events.

The first argument is the model's settings as JSON. Any others are as for `mini -c`.
"""

import json
import sys

from minisweagent.agents.default import DefaultAgent
from minisweagent.config import get_config_from_spec
from minisweagent.environments import get_environment
from minisweagent.models import get_model
from minisweagent.models.utils.content_string import get_content_string
from minisweagent.utils.serialize import recursive_merge


def show(kind, text):
    print(json.dumps({"berbench": kind, "text": text}), flush=True)


class ShownAgent(DefaultAgent):
    def execute_actions(self, message):
        if isinstance(message.get("content"), str):
            show("message", message["content"])
        for action in message.get("extra", {}).get("actions", []):
            show("tool", action["command"])
        results = super().execute_actions(message)
        for result in results:
            show("result", get_content_string(result))
        return results


def main():
    # berbench sets the limits, so the agent's own on cost is lifted.
    ours = {"model": json.loads(sys.argv[1]), "agent": {"cost_limit": 0}}
    theirs = [get_config_from_spec(spec) for spec in sys.argv[2:]]
    config = recursive_merge(get_config_from_spec("mini.yaml"), ours, *theirs)
    environment = get_environment(config["environment"], default_type="local")
    agent = ShownAgent(get_model(config=config["model"]), environment, **config["agent"])
    status = agent.run(sys.stdin.buffer.read().decode())["exit_status"]
    if status != "Submitted":
        sys.exit(f"mini-swe-agent stopped: {status}")


main()
