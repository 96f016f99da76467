"""An mdos connector that totals one column of CSV files by another."""

import csv
import json
import sys
from collections import defaultdict
from decimal import Decimal, InvalidOperation
from pathlib import Path


def tally(paths: list[str], by: str, column: str) -> dict[str, Decimal]:
    totals: dict[str, Decimal] = defaultdict(Decimal)
    for path in paths:
        print(f"reading {path}", file=sys.stderr)
        with open(path, newline="", encoding="utf-8-sig") as file:
            rows = csv.DictReader(file, restval="")
            for row in rows:
                try:
                    totals[row[by]] += Decimal(row[column])
                except KeyError as missing:
                    raise ValueError(f"{path} has no column {missing}") from None
                except InvalidOperation:
                    raise ValueError(f"{path}:{rows.line_num}: {row[column]!r} is not a number") from None
    return totals


def main() -> dict[str, str]:
    request = json.load(sys.stdin)
    if len(request["outputs"]) != 1:
        return {"status": "failed", "message": "declare exactly one output"}
    if not request["inputs"]:
        return {"status": "skip", "message": "there are no CSV files"}
    try:
        totals = tally(request["inputs"], request["with"]["by"], request["with"]["sum"])
    except ValueError as error:
        return {"status": "failed", "message": str(error)}
    Path(request["outputs"][0]).write_text(json.dumps(totals, default=float, sort_keys=True) + "\n")
    return {"status": "ok"}


if __name__ == "__main__":
    print(json.dumps(main()))
