"""Asks the model at the URL in each format, through its makers' SDK, and prints what that read."""

import json
import sys

import anthropic
import openai
from google import genai

URL, KEY, TOOL = sys.argv[1], "made-up-key", {"name": "tool", "parameters": {"type": "object"}}
SAID = [{"role": "user", "content": "Go."}]


def of_anthropic(message):
    usage, blocks = message.usage, message.content
    text = "".join(block.text for block in blocks if block.type == "text")
    calls = [block.name for block in blocks if block.type == "tool_use"]
    cached = usage.cache_read_input_tokens
    return text, calls, [usage.input_tokens, cached, usage.output_tokens]


def of_responses(items, usage):
    text = "".join(item.content[0].text for item in items if item.type == "message")
    calls = [item.name for item in items if item.type == "function_call"]
    cached = usage.input_tokens_details.cached_tokens
    return text, calls, [usage.input_tokens - cached, cached, usage.output_tokens]


def of_events(events):
    items = []
    for event in events:
        if event.type == "response.output_item.done":
            assert event.output_index == len(items)
            items.append(event.item)
        elif event.type == "response.completed":
            return of_responses(items, event.response.usage)


def of_chat(completion):
    message, usage = completion.choices[0].message, completion.usage
    calls = [call.function.name for call in message.tool_calls or []]
    cached = usage.prompt_tokens_details.cached_tokens
    return message.content, calls, [usage.prompt_tokens - cached, cached, usage.completion_tokens]


def of_gemini(chunks):
    parts = [part for chunk in chunks for part in chunk.candidates[0].content.parts]
    usage = chunks[-1].usage_metadata
    cached = usage.cached_content_token_count
    tokens = [usage.prompt_token_count - cached, cached, usage.candidates_token_count]
    calls = [part.function_call.name for part in parts if part.function_call]
    return "".join(part.text or "" for part in parts), calls, tokens


def answers():
    client = anthropic.Anthropic(base_url=URL, api_key=KEY)
    tools = [{"name": "tool", "input_schema": {}}]
    asked = {"model": "claude-haiku-4-5", "max_tokens": 99, "messages": SAID, "tools": tools}
    yield of_anthropic(client.messages.create(**asked))
    with client.messages.stream(**asked) as stream:
        yield of_anthropic(stream.get_final_message())

    client = openai.OpenAI(base_url=f"{URL}/v1", api_key=KEY)
    asked = {"model": "gpt-5", "input": SAID, "tools": [{"type": "function", **TOOL}]}
    response = client.responses.create(**asked)
    yield of_responses(response.output, response.usage)
    with client.responses.stream(**asked) as stream:
        yield of_events(stream)
    with client.responses.connect() as connection:
        connection.response.create(**asked)
        yield of_events(connection)

    tools = [{"type": "function", "function": {**TOOL, "strict": True}}]
    asked = {"model": "gpt-5", "messages": SAID, "tools": tools}
    yield of_chat(client.chat.completions.create(**asked))
    with client.chat.completions.stream(**asked, stream_options={"include_usage": True}) as stream:
        yield of_chat(stream.get_final_completion())

    client = genai.Client(api_key=KEY, http_options={"base_url": URL})
    config = {"tools": [{"function_declarations": [TOOL]}]}
    asked = {"model": "gemini-2.5-flash", "contents": "Go.", "config": config}
    yield of_gemini([client.models.generate_content(**asked)])
    yield of_gemini(list(client.models.generate_content_stream(**asked)))


print(json.dumps([dict(zip(["text", "calls", "tokens"], answer)) for answer in answers()]))
