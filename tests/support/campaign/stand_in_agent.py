"""Enough of `claude -p` to put a model call in a process and a worktree, in a few milliseconds."""

import json
import os
import socket
import sys


def ask(system, prompt):
    host, port = os.environ["ANTHROPIC_BASE_URL"].removeprefix("http://").split(":")
    messages = [{"role": "user", "content": prompt}]
    body = json.dumps({"model": "agent", "system": system, "messages": messages})
    head = f"POST /v1/messages HTTP/1.1\r\nconnection: close\r\ncontent-length: {len(body)}\r\n\r\n"
    with socket.socket() as connection:
        connection.connect((host, int(port)))
        connection.sendall((head + body).encode())
        head, _, body = connection.makefile("rb").read().partition(b"\r\n\r\n")
    return int(head.split()[1]), json.loads(body)


def result():
    [path] = (word.partition("=")[2] for word in sys.argv if "system-prompt-file=" in word)
    with open(path) as system:  # noqa: PTH123 (pathlib would double the time to start)
        status, reply = ask(system.read(), json.load(sys.stdin)["message"]["content"])
    if status != 200:
        return {"is_error": True, "api_error_status": status, "result": reply["error"]["message"]}
    return {"subtype": "success", "is_error": False, "result": reply["content"][0]["text"]}


if __name__ == "__main__":
    if "--version" in sys.argv:
        print("1.0.0")
    else:
        print('{"type": "system"}', flush=True)
        print(json.dumps({"type": "result", "num_turns": 1} | result()))
