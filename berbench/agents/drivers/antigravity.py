# mypy: ignore-errors
"""Runs Antigravity in the sandbox, with the prompt on stdin, and prints its steps as events."""

import asyncio
import json
import os
import sys
from pathlib import Path

from google.antigravity import Agent, LocalAgentConfig, hooks, models, types
from google.antigravity.hooks import policy

_OFF = ("search_web", "read_url_content", "generate_image", "ask_question", "schedule")


def show(kind, text):
    print(json.dumps({"berbench": kind, "text": text}), flush=True)


@hooks.post_tool_call
async def show_result(result):
    show("result", str(result.error or result.result or ""))


def instructions():
    """The SDK reads no file by itself, where the editor built on it reads this one."""
    path = Path("AGENTS.md")
    return path.read_text(encoding="utf-8", errors="replace") if path.is_file() else None


def mcp_servers():
    if path := os.environ.get("BERBENCH_MCP_CONFIG"):
        for name, server in json.loads(Path(path).read_bytes())["mcpServers"].items():
            yield types.McpStdioServer(name=name, **server)


def configuration():
    endpoint = models.GeminiAPIEndpoint(
        base_url=os.environ["BERBENCH_GATEWAY"],
        api_key=os.environ["GEMINI_API_KEY"],
        options=models.GeminiModelOptions(thinking_level=os.environ["BERBENCH_EFFORT"] or None),
    )
    return LocalAgentConfig(
        model=models.ModelTarget(name=os.environ["BERBENCH_MODEL"], endpoint=endpoint),
        capabilities=types.CapabilitiesConfig(disabled_tools=list(_OFF)),
        system_instructions=instructions(),
        skills_paths=[str(path.resolve()) for path in Path().glob(".agents/skills")],
        mcp_servers=list(mcp_servers()),
        hooks=[show_result],
        policies=[policy.allow_all()],
        workspaces=[os.getcwd(), os.environ["BERBENCH_HANDOVER"]],
        retry_config=types.RetryConfig(api_retry=types.ModelAPIRetryConfig(max_retries=3)),
    )


async def main():
    said = {"thinking": "", "message": ""}

    def show_said():
        for kind, text in said.items():
            if text:
                show(kind, text)
                said[kind] = ""

    async with Agent(configuration()) as agent:
        response = await agent.chat(sys.stdin.buffer.read().decode())
        try:
            async for chunk in response.chunks:
                if isinstance(chunk, types.Thought):
                    said["thinking"] += chunk.text
                elif isinstance(chunk, types.Text):
                    said["message"] += chunk.text
                elif isinstance(chunk, types.ToolCall):
                    show_said()
                    name = getattr(chunk.name, "value", chunk.name)
                    show("tool", f"{name} {json.dumps(chunk.args, default=str)[:2000]}")

        finally:
            show_said()


asyncio.run(main())
