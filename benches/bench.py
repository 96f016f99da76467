"""Runs mdos and a peer in turn on each workload, and prints medians, ratios and peak memory."""

import argparse
import atexit
import json
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import lsp
import workloads
import year


@dataclass
class Command:
    folder: Path
    words: list[str]
    prepare: Callable[[], object] = lambda: None
    is_silent: bool = False
    exit_code: int = 0

    def run(self, *wrapper: str) -> float:
        self.prepare()
        with tempfile.TemporaryFile() if self.is_silent else open("/dev/null", "wb") as output:
            began = time.perf_counter()
            ended = subprocess.run([*wrapper, *self.words], cwd=self.folder, stdout=output, check=False)
            seconds = time.perf_counter() - began
            if ended.returncode != self.exit_code:
                sys.exit(f"{self.words} exited with {ended.returncode}")
            if self.is_silent and output.tell():
                sys.exit(f"{self.words} had something to do")
        return seconds

    def peak_mib(self) -> float:
        # A child of Python would inherit Python's own peak.
        with tempfile.NamedTemporaryFile("r") as figure:
            self.run("/usr/bin/time", "--quiet", "--format=%M", f"--output={figure.name}")
            return int(figure.read()) / 1024


@dataclass
class Keystroke(Command):
    """The time from a change of `file` in an editor to the diagnostics that `mdos lsp` sends for it."""

    file: str = ""
    text: str = ""
    editor: lsp.Editor | None = None

    def run(self, *wrapper: str) -> float:
        self.editor = self.editor or lsp.Editor(self.words, self.folder, self.file, self.text)
        return self.editor.keystroke()

    def peak_mib(self) -> float:
        return self.editor.peak_mib() if self.editor else 0


@dataclass
class Case:
    name: str
    mdos: Command
    rounds: int
    # Each peer with the target, which is the most that mdos may take of its time.
    peers: dict[str, tuple[Command, float]]
    most_mib: float | None = None
    # The most files that Git may track in the folder afterwards.
    most_tracked: int | None = None


def remove(*paths: Path) -> None:
    for path in paths:
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


def start(folder: Path, words: list[str], sign: str) -> str:
    """Starts a server that ends with the benchmark, and returns the line by which it says that it is ready."""
    with tempfile.NamedTemporaryFile("w") as log:
        server = subprocess.Popen(words, cwd=folder, stdout=log, stderr=log)
        atexit.register(server.kill)
        while server.poll() is None:
            for line in Path(log.name).read_text().splitlines():
                if sign in line:
                    return line
            time.sleep(0.05)
        sys.exit(f"{words} has ended: {Path(log.name).read_text()}")


def page(mdos: str, root: Path, views: dict[str, str], idle: Command) -> list[Case]:
    """The peak that these print is curl's."""
    said = json.loads(start(root, [mdos, "serve", "--json", "--listen", "0"], "}"))
    fetch = ["curl", "--silent", "--fail", "--noproxy", "*", "--header", f"Authorization: Bearer {said['token']}"]
    return [
        Case(name, Command(root, [*fetch, f"{said['base']}/view/{path}"]), 21, {"idle": (idle, 6)})
        for name, path in views.items()
    ]


def vault(mdos: str, folder: Path, scale: float) -> list[Case]:
    root, bare = folder / "vault", folder / "bare"
    notes = root / "workspace/notes"
    if not (root / "now").exists():
        workloads.new_root(root)
        workloads.notes(root, int(10_000 * scale))
        workloads.commit_all(notes)
        workloads.vault_intents(root)
        workloads.write(bare / "mdos.yaml", f"timezone: UTC\nworkspace: '{notes}'\n")
        workloads.write(root / "now", workloads.history(Path(mdos), root, int(1_000_000 * scale)))
    now = ["--now", (root / "now").read_text()]
    journal = [str(path) for path in sorted(root.glob("ledger/*.ndjson"))]
    oldest = workloads.first_operation(Path(journal[0]))

    def edit() -> None:
        with (notes / "0/note 1.md").open("a") as note:
            note.write("One more line.\n")

    idle = Command(root, [mdos, "run-once", *now], is_silent=True)
    status, search = ["git", "status", "--porcelain"], ["rg", "-c", r"^\s*[-*+] \[.\] "]
    first_scan = Command(bare, [mdos, "run-once"], lambda: remove(bare / ".mdos"), is_silent=True)
    hash_all, parse_all = (
        Command(root, ["openssl", "dgst", "-sha256", *journal]),
        Command(root, ["jq", "-c", ".seq", *journal]),
    )

    def typing(file: str, text: str) -> Command:
        return Keystroke(root, [mdos, "lsp"], file=f"workspace/{file}", text=text)

    def cold(word: str) -> Command:
        return Command(root, [mdos, word], lambda: remove(root / ".mdos/cache", root / "reports"))

    return [
        Case("idle", idle, 21, {"git status": (Command(notes, status), 1.5)}, 40),
        Case(
            "edited", Command(root, idle.words, edit, True), 21, {"git status": (Command(notes, status, edit), 2)}, 40
        ),
        Case("status", Command(root, [mdos, "status", *now]), 21, {"idle": (idle, 2)}),
        Case("explain", Command(root, [mdos, "explain", "job0"]), 21, {"idle": (idle, 2)}),
        Case("explain-old", Command(root, [mdos, "explain", oldest]), 21, {"idle": (idle, 2)}),
        *page(mdos, root, {"page": "", "page-intent": "intents/job1", "page-operation": f"operations/{oldest}"}, idle),
        Case("typing", typing("intents/new.md", workloads.WIDE_INTENT), 21, {"idle": (idle, 1)}),
        Case("typing-box", typing("todo.md", "- [ ] Copy it [run:: job3]\n"), 21, {"idle": (idle, 1)}),
        Case("first-scan", first_scan, 11, {"rg": (Command(notes, search), 2)}),
        Case("verify", cold("verify"), 5, {"openssl": (hash_all, 1)}),
        Case("replay", cold("replay"), 3, {"jq": (parse_all, 1 / 3)}, 150),
    ]


def shared(mdos: str, folder: Path, scale: float) -> list[Case]:
    """A vault that is in one repository with its root."""
    root = folder / "shared"
    now = ["--now", "2024-01-01T00:05:00Z"]
    if not root.exists():
        workloads.new_root(root)
        workloads.notes(root, int(10_000 * scale))
        workloads.vault_intents(root)
        Command(root, [mdos, "run-once", *now]).run()
        workloads.commit_all(root)
    words = ["garden", "budget", "letter"]
    idle = Command(root, [mdos, "run-once", "--commit", *now], is_silent=True)
    search = Command(root / "workspace", ["rg", "-ci", "|".join(words)])
    return [
        Case("idle-commit", idle, 21, {"git status": (Command(root, ["git", "status", "--porcelain"]), 1.5)}),
        Case("context", Command(root, [mdos, "context", *words]), 11, {"rg": (search, 3)}),
    ]


def after_a_year(mdos: str, folder: Path, scale: float) -> list[Case]:
    def next_minute(root: Path) -> Command:
        words = [mdos, "run-once", "--commit", "--now", ""]

        def advance() -> None:
            words[-1] = f"{workloads.stamp(year.time_of_last_entry(root) + year.MINUTE)}Z"

        return Command(root, words, advance)

    old, new = folder / "year", folder / "new"
    if not (old / ".git").exists():
        remove(old)
        year.aged(mdos, old, int(365 * scale))
        workloads.commit_all(old)
        # Git's own maintenance would have packed a repository of that age.
        subprocess.run(["git", "gc", "--quiet"], cwd=old, check=True)
    remove(new)
    year.new(mdos, new)
    workloads.commit_all(new)
    return [Case("year", next_minute(old), 21, {"a new root": (next_minute(new), 1.5)}, most_tracked=5000)]


def afresh(mdos: str, root: Path, make: Callable[[Path], None]) -> Command:
    """A cycle in a root that is made anew each time."""

    def renew() -> None:
        remove(root)
        make(root)

    return Command(root, [mdos, "run-once"], renew)


def boxes(mdos: str, folder: Path, scale: float) -> list[Case]:
    def of(count: int) -> Command:
        return afresh(mdos, folder / f"boxes{count}", lambda root: workloads.boxes(root, int(count * scale)))

    return [Case("boxes", of(2000), 3, {"a tenth of them": (of(200), 12)})]


def large_inputs(mdos: str, folder: Path, scale: float) -> list[Case]:
    def sparse(size: str) -> Command:
        def make(root: Path) -> None:
            workloads.new_root(root)
            workloads.intent(root, "big", "outputs: [out/a]\nbudget: {output: 1MB}", f"truncate -s {size} out/a")

        return replace(afresh(mdos, folder / f"refused{size}", make), exit_code=1)

    policy = afresh(mdos, folder / "policy", lambda root: workloads.long_policy(root, int(18_000 * scale)))
    return [
        Case("schema", afresh(mdos, folder / "schema", workloads.large_json), 0, {}, 500e6 / 2**20),
        Case("policy", policy, 0, {}, 150e6 / 2**20),
        Case("refusal", sparse("1GB"), 11, {"one of 2 MB": (sparse("2MB"), 1.5)}),
    ]


def jobs(mdos: str, folder: Path, scale: float) -> list[Case]:
    def both(name: str, words: list[str]) -> tuple[Command, Command]:
        place = folder / "jobs" / name

        # What is used goes aside, since some file systems make files slowly just after many were removed.
        def renew() -> None:
            if place.exists():
                place.rename(tempfile.mkdtemp(dir=place.parent))
            workloads.jobs(place, int(1000 * scale))
            subprocess.run(["sync"], check=True)

        return Command(place, words, renew), Command(place, words, lambda: None if place.exists() else renew())

    own = both("mdos", [mdos, "run-once", "--jobs", "2"])
    ninja, task = both("ninja", ["ninja", "-j2"]), both("task", ["task", "--silent", "--concurrency", "2"])
    own[1].is_silent = True
    return [
        Case("jobs", own[0], 3, {"ninja": (ninja[0], 2.5), "Task": (task[0], 1)}),
        Case("finished", own[1], 11, {"ninja": (ninja[1], 4), "Task": (task[1], 1)}),
    ]


def workers(mdos: str, folder: Path, scale: float) -> list[Case]:
    """Jobs that sleep, on four workers and on one. Each worker runs one at a time."""
    count, seconds, top = int(40 * scale), 0.25, folder / "workers"
    remove(top)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    workloads.pools(top, port)
    start(top, ["nats-server", "-js", "-a", "127.0.0.1", "-p", str(port), "-sd", "store"], "Server is ready")
    for pool, name in [("one", "a"), *(("four", name) for name in "abcd")]:
        start(top / "worker", [mdos, "worker", "--pool", pool, "--name", name, "--jobs", "1"], "serving")

    def on(pool: str) -> Command:
        return Command(top / pool, [mdos, "run-once"], lambda: workloads.sleepers(top, pool, count, seconds))

    sleeps = Command(top, ["sleep", str(count * seconds)])
    return [
        Case("four-workers", on("four"), 3, {"one worker": (on("one"), 1 / 3.5)}),
        Case("one-worker", on("one"), 3, {"their sleep": (sleeps, 1 + 0.025 / seconds)}),
    ]


def artifact(mdos: str, folder: Path, scale: float) -> list[Case]:
    root = folder / "artifact"
    workloads.new_root(root)
    workloads.intent(root, "large", "outputs: [out/large]", f"head -c {int(5e9 * min(scale, 1))} /dev/zero > out/large")
    made = [root / path for path in (".mdos", "ledger", "reports", "workspace/out")]
    return [Case("artifact", Command(root, [mdos, "run-once"], lambda: remove(*made)), 0, {}, 64)]


def measure(case: Case, with_peers: bool) -> bool:
    """Prints its rows, and says whether it meets its targets."""
    peers = case.peers if with_peers else {}
    commands = [case.mdos, *(peer for peer, _ in peers.values())]
    # One round fills the caches, and the second finds that the files have been still.
    for command in commands if case.rounds > 5 else []:
        replace(command, is_silent=False).run()
        time.sleep(0.1)
        command.run()
    rounds = [[command.run() for command in commands] for _ in range(case.rounds)]
    own, *others = [statistics.median(times) * 1000 for times in zip(*rounds)] or [0]
    peak = case.mdos.peak_mib()
    holds = peak <= (case.most_mib or peak)
    print(f"{case.name:14} {f'{own:9.1f} ms' if own else '':12} {peak:6.1f} MiB{'' if holds else ' MISSED'}", end="")
    for (name, (_, target)), other in zip(peers.items(), others):
        print(f"   {name} {other:.1f} ms, {own / other:.2f}x of at most {target:.2f}x", end="")
        print("" if own / other <= target else " MISSED", end="")
        holds &= own / other <= target
    if case.most_tracked:
        tracked = subprocess.check_output(["git", "ls-files", "-z"], cwd=case.mdos.folder).count(0)
        print(f"   {tracked} files in Git{'' if tracked <= case.most_tracked else ' MISSED'}", end="")
        holds &= tracked <= case.most_tracked
    print(flush=True)
    return holds


PAGES = ["page", "page-intent", "page-operation"]
TYPING = ["typing", "typing-box"]
GROUPS = {
    vault: ["idle", "edited", "status", "explain", "explain-old", *PAGES, *TYPING, "first-scan", "verify", "replay"],
    shared: ["idle-commit", "context"],
    after_a_year: ["year"],
    jobs: ["jobs", "finished"],
    boxes: ["boxes"],
    large_inputs: ["schema", "policy", "refusal"],
    workers: ["four-workers", "one-worker"],
    artifact: ["artifact"],
}


def main() -> None:
    parser = argparse.ArgumentParser("benches/run", description=__doc__)
    names = [name for group in GROUPS.values() for name in group]
    parser.add_argument("cases", nargs="*", help=f"among {', '.join(names)}; by default all")
    parser.add_argument("--mdos", required=True, type=Path, help="the binary")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the notes, the entries and the jobs")
    parser.add_argument("--no-peers", action="store_true", help="measure only mdos")
    parser.add_argument("--keep", type=Path, help="make the workloads in this folder, or use those that it has")
    asked = parser.parse_args()
    wanted, results = set(asked.cases or names), []
    if not wanted <= set(names):
        parser.error(f"there is no case {min(wanted - set(names))}")
    # The usual place for scratch files may be in memory, where a sync costs nothing.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as scratch:
        for make in (make for make, group in GROUPS.items() if wanted & set(group)):
            cases = make(str(asked.mdos.resolve()), (asked.keep or Path(scratch)).resolve(), asked.scale)
            results += [measure(case, not asked.no_peers) for case in cases if case.name in wanted]
    sys.exit(0 if all(results) else 1)


main()
