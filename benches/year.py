"""A root after a year in which one job ran each minute, and two less often."""

import hashlib
import itertools
import json
import random
import subprocess
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path

import workloads
from workloads import START, Entry, members, stamp

SCHEDULES = {"minute": "* * * * *", "five": "*/5 * * * *", "hour": "0 * * * *"}
PACK_BYTES = 512 << 10
HOUR = timedelta(hours=1)
MINUTE = timedelta(minutes=1)


def cycle(mdos: str, root: Path, time: datetime) -> None:
    words = [mdos, "run-once", "--now", f"{stamp(time)}Z"]
    subprocess.run(words, cwd=root, check=True, stdout=subprocess.DEVNULL)


def new(mdos: str, root: Path) -> None:
    """With the settings and the Git files that `init` writes."""
    workloads.write(root / "workspace/policies/default.md", workloads.POLICY)
    subprocess.run([mdos, "init", root], check=True, stdout=subprocess.DEVNULL)
    with (root / "mdos.yaml").open("a") as settings:
        settings.write("timezone: UTC\n")
    for name, schedule in SCHEDULES.items():
        workloads.intent(root, name, f'schedule: "{schedule}"\noutputs: [out/{name}]', f"date +%s%N > out/{name}")
    cycle(mdos, root, START + HOUR - 2 * MINUTE)
    cycle(mdos, root, START + HOUR - MINUTE)


def aged(mdos: str, root: Path, days: int) -> None:
    """Has mdos run a real hour, repeats that with other artifacts, and cleans up."""
    new(mdos, root)
    before = len(workloads.read_journal(root))
    for minute in range(60):
        cycle(mdos, root, START + HOUR + minute * MINUTE)
    real = workloads.read_journal(root)
    for path in [*root.glob("ledger/*.ndjson"), root / ".mdos/head"]:
        path.unlink()
    records = list[bytes]()
    workloads.write_journal(root, itertools.chain(map(members, real), repeated(real[before:], 24 * days, records)))
    write_packs(root, records)

    time = START + (24 * days + 2) * HOUR
    subprocess.run([mdos, "gc", "--now", f"{stamp(time)}Z"], cwd=root, check=True, stdout=subprocess.DEVNULL)
    cycle(mdos, root, time)
    # A commit costs more as the last file of the journal fills, so it is measured at the average size.
    while not 0.45 < max(root.glob("ledger/*.ndjson")).stat().st_size / workloads.SEGMENT_BYTES < 0.5:
        time += MINUTE
        cycle(mdos, root, time)


def repeated(hour: list[Entry], hours: int, records: list[bytes]) -> Iterator[str]:
    """The entries of the hour again and again. The records of their new artifacts are added to `records`."""
    dice, first = random.Random(1), stamp(START + HOUR)
    ids = sorted({entry[name] for entry in hour for name in ("session_id", "trace_id")})
    digests = [made["sha256"] for entry in hour for made in entry["payload"].get("artifacts", [])]
    text = "\n".join(map(members, hour)).replace("%", "%%")
    for name in ids + digests:
        text = text.replace(name, f"%({name})s")
    text = text.replace(first[:13], "%(hour)s").replace(first[:10], "%(day)s")
    for number in range(hours):
        time = stamp(START + (number + 2) * HOUR)
        values = {"hour": time[:13], "day": time[:10], **{name: dice.randbytes(6).hex() for name in ids}}
        for name in digests:
            content = b"%019d\n" % len(records)
            values[name] = hashlib.sha256(content).hexdigest()
            records.append(b"\0object %s %d\n%s\n" % (values[name].encode(), len(content), content))
        yield from (text % values).split("\n")


def write_packs(root: Path, records: list[bytes]) -> None:
    """They follow the real pack, and have its runner in their names."""
    (real,) = root.glob("ledger/objects/packs/*.pack")
    each = PACK_BYTES // len(records[0]) + 1
    for number, start in enumerate(range(0, len(records), each), 2):
        real.with_name(f"{number:08}{real.name[8:]}").write_bytes(b"".join(records[start : start + each]))


def time_of_last_entry(root: Path) -> datetime:
    last = max(root.glob("ledger/*.ndjson")).read_text().splitlines()[-1]
    return datetime.fromisoformat(json.loads(last)["timestamp"]).replace(second=0, microsecond=0)
