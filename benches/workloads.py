"""Seeded roots for the benchmarks."""

import hashlib
import json
import random
import shutil
import subprocess
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

Entry = dict[str, Any]

START = datetime(2024, 1, 1, tzinfo=UTC)
POLICY = """| Decision | Source | Capability | Scope |
|---|---|---|---|
| allow | `intents/**` | connector | `shell` |
| allow | `intents/**` | input | `**` |
| allow | `intents/**` | output | `out/**` |
"""
WORDS = """the of and to in garden ledger meeting budget idea project review running morning coffee letter river
    reading draft plan said friday trip kitchen video consider [[link]] #topic café 北京"""
SEGMENT_BYTES = 1 << 20
WIDE_INTENT = """---
mdos: intent
inputs: ["notes/**/*.md"]
outputs: [out/words]
---
```sh run
cat notes/*/*.md | wc -w > out/words
```
"""


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def stamp(time: datetime) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S")


def new_root(root: Path) -> None:
    write(root / "mdos.yaml", "timezone: UTC\nobjects: packed\n")
    write(root / "workspace/policies/default.md", POLICY)


def intent(root: Path, name: str, keys: str, script: str) -> None:
    text = f"---\nmdos: intent\n{keys}\n---\n# Make {name}\n\n```sh run\n{script}\n```\n"
    write(root / f"workspace/intents/{name}.md", text)


def notes(root: Path, count: int) -> None:
    """Of 3 KB, 100 to a folder, and a third with checkboxes."""
    dice, words = random.Random(1), WORDS.split()
    for number in range(count):
        text = f"---\ntags: [note]\n---\n# Note {number}\n\n"
        for _ in range(4 if number % 3 == 0 else 0):
            text += f"- [{dice.choice(' x')}] {' '.join(dice.choices(words, k=5))} 📅 2027-01-{dice.randint(10, 28)}\n"
        while len(text) < 2900:
            text += "\n" + " ".join(dice.choices(words, k=30)) + ".\n"
        write(root / f"workspace/notes/{number // 100}/note {number}.md", text)


def commit_all(folder: Path) -> None:
    for command in [
        "init -q",
        "add -A",
        "-c user.name=bench -c user.email=bench@localhost -c gc.auto=0 commit -qm notes",
    ]:
        subprocess.run(["git", *command.split()], cwd=folder, check=True)


def jobs(folder: Path, count: int) -> None:
    """The same one-line jobs for mdos, ninja or Task, as the name of the folder says."""
    top = folder / "workspace" if folder.name == "mdos" else folder
    pairs = {f"job{number}": (f"in/{number}.txt", f"out/{number}.txt") for number in range(count)}
    for name, (source, _) in pairs.items():
        write(top / source, f"line of {name}\n")
    (top / "out").mkdir()
    if folder.name == "mdos":
        new_root(folder)
        for name, (source, target) in pairs.items():
            intent(folder, name, f"when: changed\ninputs: [{source}]\noutputs: [{target}]", f"cat {source} > {target}")
    elif folder.name == "ninja":
        edges = "".join(f"build {target}: copy {source}\n" for source, target in pairs.values())
        write(folder / "build.ninja", f"rule copy\n  command = cat $in > $out\n{edges}")
    else:
        tasks = {name: {"sources": [a], "generates": [b], "cmds": [f"cat {a} > {b}"]} for name, (a, b) in pairs.items()}
        write(
            folder / "Taskfile.yml", json.dumps({"version": "3", "tasks": {"default": {"deps": list(tasks)}, **tasks}})
        )


def boxes(root: Path, count: int) -> None:
    """One note whose checkboxes all call one intent."""
    new_root(root)
    write(root / "workspace/policies/boxes.md", f"{POLICY}| allow | `todo.md` | run | `echo` |\n")
    intent(root, "echo", "params: {n: integer}\nverify: exit-code", "true")
    write(root / "workspace/todo.md", "".join(f"- [ ] Task {n} [run:: echo] [n:: {n}]\n" for n in range(count)))


def long_policy(root: Path, count: int) -> None:
    """Each row has patterns of its own."""
    new_root(root)
    intent(root, "job", "outputs: [out/job]", "echo > out/job")
    header = "".join(POLICY.splitlines(keepends=True)[:2])
    for start in range(0, count, 1000):
        rows = [
            f"| allow | `intents/j{n}-*.md` | output | `out/{n}-*.{{md,txt}}` |\n" for n in range(start, start + 1000)
        ]
        write(root / f"workspace/policies/rows{start}.md", header + "".join(rows))


def large_json(root: Path) -> None:
    """A job whose output is 63 MiB of small objects, with a schema."""
    new_root(root)
    row = '{"id":1,"name":"abc","tags":["x"]},'
    schema = "{type: array, items: {type: object, required: [id], properties: {id: {type: integer}}}}"
    script = f"(echo [; yes '{row}' | head -n {(63 << 20) // (len(row) + 1)}; echo '{row[:-1]}]') > out/rows.json"
    intent(root, "rows", f"outputs: [{{path: out/rows.json, schema: {schema}}}]", script)


def pools(top: Path, port: int) -> None:
    """A key, the settings of roots that sign with it, and a folder for workers that trust it."""
    new_root(top / "worker")
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", top / "key"], check=True)
    server, key = f"nats: {{url: 'nats://127.0.0.1:{port}'}}\n", (top / "key.pub").read_text().strip()
    write(top / "worker/mdos.yaml", f"{server}worker: {{trusts: ['{key}']}}\n")
    write(top / "root.yaml", f"{server}signing_key: ../key\n")


def sleepers(top: Path, pool: str, count: int, seconds: float) -> None:
    """Each has an input and an output that the server has not seen."""
    root = top / pool
    shutil.rmtree(root, ignore_errors=True)
    write(root / "mdos.yaml", (top / "root.yaml").read_text())
    write(root / "workspace/policies/default.md", f"{POLICY}| allow | `**` | pool | `*` |\n")
    for number in range(count):
        write(root / f"workspace/in/{number}", f"{number} {datetime.now(UTC)}\n")
        keys = f"runs_on: {pool}\ninputs: [in/{number}]\noutputs: [out/{number}]"
        intent(root, f"job{number}", keys, f"sleep {seconds}; cat in/{number} in/{number} > out/{number}")


def vault_intents(root: Path) -> None:
    kinds = ['schedule: "@hourly"', "when: changed", "when: once", "when: manual"]
    for number in range(100):
        source, target = f"data/{number}.txt", f"out/{number}.txt"
        write(root / "workspace" / source, f"line {number}\n")
        keys = f"{kinds[number % 4]}\ninputs: [{source}]\noutputs: [{target}]"
        intent(root, f"job{number}", keys, f"cat {source} > {target}")


def history(mdos: Path, root: Path, entries: int) -> str:
    """Has mdos run a real hour, and repeats that until the ledger is long enough. Returns a time with nothing due."""

    def run(*arguments: str) -> list[Entry]:
        before = len(read_journal(root))
        subprocess.run([mdos, *arguments], cwd=root, check=True, stdout=subprocess.DEVNULL)
        return read_journal(root)[before:]

    run("run-once", "--now", f"{stamp(START)}Z")
    hour = run("run-once", "--now", f"{stamp(START + timedelta(hours=1))}Z")
    request = run("run", "job3")
    first = read_journal(root)[: -len(request)]
    hours = max(1, (entries - len(first)) // len(hour + request) + 1)
    for path in [*root.glob("ledger/*.ndjson"), root / ".mdos/head"]:
        path.unlink()
    write_journal(root, repeated(first, hour + request, hours))
    return f"{stamp(START + timedelta(hours=hours + 1, minutes=5))}Z"


def read_journal(root: Path) -> list[Entry]:
    return [json.loads(line) for path in sorted(root.glob("ledger/*.ndjson")) for line in path.read_text().splitlines()]


def members(entry: Entry) -> str:
    """What stands between `seq` and `prev`."""
    kept = {name: value for name, value in entry.items() if name not in ("v", "seq", "prev", "hash")}
    return json.dumps(kept, separators=(",", ":"), ensure_ascii=False)[1:-1]


def repeated(first: list[Entry], hour: list[Entry], hours: int) -> Iterator[str]:
    yield from map(members, first)
    dice, slot = random.Random(1), stamp(START + timedelta(hours=1))
    text = "\n".join(members({**entry, "timestamp": f"{slot}.000Z"}) for entry in hour).replace("%", "%%")
    names = sorted({entry[name] for entry in hour for name in ("session_id", "trace_id")})
    for name in names:
        text = text.replace(name, f"%({name})s")
    text = text.replace(slot, "%(slot)s").replace(slot[:10], "%(day)s")
    for number in range(hours):
        time = stamp(START + timedelta(hours=number + 2))
        ids = {name: dice.randbytes(6).hex() for name in names}
        yield from (text % {"slot": time, "day": time[:10], **ids}).split("\n")


def write_journal(root: Path, entries: Iterator[str]) -> None:
    seq, prev, lines, size = 0, "0" * 64, list[bytes](), 0

    def flush() -> None:
        (root / f"ledger/{seq - len(lines) + 1:012}.ndjson").write_bytes(b"".join(lines))
        lines.clear()

    for entry in entries:
        if size >= SEGMENT_BYTES:
            flush()
            size = 0
        seq += 1
        line = f'{{"v":1,"seq":{seq},{entry},"prev":"{prev}"}}'.encode()
        prev = hashlib.sha256(line).hexdigest()
        lines.append(b'%s,"hash":"%s"}\n' % (line[:-1], prev.encode()))
        size += len(lines[-1])
    flush()
    (root / "ledger/HEAD").write_text(f"{seq} {prev}\n")


def first_operation(segment: Path) -> str:
    entries = map(json.loads, segment.read_text().splitlines())
    return str(next(entry["trace_id"] for entry in entries if entry["payload"].get("occasion", {}).get("slot")))
