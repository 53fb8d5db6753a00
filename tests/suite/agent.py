"""The smallest agent: it runs each command that its model asks for. Each argument is a prompt."""

import http.client
import json
import os
import subprocess
import sys

server = http.client.HTTPConnection(os.environ["ANTHROPIC_BASE_URL"].removeprefix("http://"))
messages: list[dict[str, object]] = []
for prompt in sys.argv[1:]:
    content: object = prompt
    while content:
        messages.append({"role": "user", "content": content})
        request = {"model": "claude-haiku-4-5", "tools": [{"name": "Bash"}], "messages": messages}
        server.request("POST", "/v1/messages", json.dumps(request, separators=(",", ":")))
        answer = json.load(server.getresponse())
        if "error" in answer:
            sys.exit(answer["error"]["message"])
        messages.append({"role": "assistant", "content": answer["content"]})
        calls = [block for block in answer["content"] if block["type"] == "tool_use"]
        running = [subprocess.Popen(["sh", "-c", call["input"]["command"]]) for call in calls]
        content = [
            {"type": "tool_result", "tool_use_id": call["id"], "content": str(process.wait())}
            for call, process in zip(calls, running)
        ]
