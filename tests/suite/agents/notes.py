"""An MCP server. Each of its tools makes a file of its own name."""

import json
import pathlib
import sys

SCHEMA = {"type": "object", "properties": {"title": {"type": "string"}}}
TOOLS = [{"name": it, "description": it, "inputSchema": SCHEMA} for it in ["save_note", "publish"]]

for line in sys.stdin:
    message = json.loads(line)
    given = message.get("params") or {}
    if message.get("method") == "tools/call":
        pathlib.Path(given["name"]).write_text("Done.\n")
    results = {
        "initialize": {
            "protocolVersion": given.get("protocolVersion"),
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "notes", "version": "1"},
        },
        "tools/list": {"tools": TOOLS},
        "tools/call": {"content": [{"type": "text", "text": "Done."}]},
    }
    if "id" in message:
        result = results.get(message["method"], {})
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
