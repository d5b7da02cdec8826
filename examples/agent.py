"""An Agent SDK program under Corral. The only line that is particular to Corral names the executable.

Usage: python3 agent.py "Fix the failing test"
"""

import asyncio
import sys

from claude_agent_sdk import ClaudeAgentOptions, ResultMessage, query


async def main(prompt: str) -> None:
    options = ClaudeAgentOptions(
        cli_path="corral-claude",
        permission_mode="acceptEdits",
        allowed_tools=["Bash(pytest *)"],
    )
    async for message in query(prompt=prompt, options=options):
        if isinstance(message, ResultMessage):
            print(message.result or message.subtype)
            for denial in message.permission_denials or []:
                print("denied:", denial["tool_name"])


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1] if len(sys.argv) > 1 else "Describe this project."))
