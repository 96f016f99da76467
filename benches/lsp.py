"""Types into `mdos lsp`, as an editor does."""

import atexit
import json
import subprocess
import time
from pathlib import Path
from typing import Any

# Long enough for the full check that follows a pause, which would otherwise slow the peer down.
SETTLING_SECONDS = 1


class Editor:
    def __init__(self, words: list[str], folder: Path, file: str, text: str) -> None:
        self.server = subprocess.Popen(words, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        atexit.register(self.server.kill)
        self.uri = (folder / file).as_uri()
        self.text = text
        self.version = 0
        self.send({"id": 1, "method": "initialize", "params": {"capabilities": {}}})
        self.send({"method": "initialized", "params": {}})
        document = {"uri": self.uri, "languageId": "markdown", "version": 0, "text": text}
        self.send({"method": "textDocument/didOpen", "params": {"textDocument": document}})
        self.wait_for_diagnostics()

    def send(self, message: dict[str, Any]) -> None:
        assert self.server.stdin
        body = json.dumps({"jsonrpc": "2.0", **message}).encode()
        self.server.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        self.server.stdin.flush()

    def wait_for_diagnostics(self) -> None:
        assert self.server.stdout
        while True:
            length = int(self.server.stdout.readline().split(b":")[1])
            self.server.stdout.readline()
            if json.loads(self.server.stdout.read(length)).get("params", {}).get("version") == self.version:
                return

    def keystroke(self) -> float:
        self.version += 1
        self.text += "x"
        document = {"uri": self.uri, "version": self.version}
        change = {"textDocument": document, "contentChanges": [{"text": self.text}]}
        began = time.perf_counter()
        self.send({"method": "textDocument/didChange", "params": change})
        self.wait_for_diagnostics()
        seconds = time.perf_counter() - began
        time.sleep(SETTLING_SECONDS)
        return seconds

    def peak_mib(self) -> float:
        status = Path(f"/proc/{self.server.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) / 1024
