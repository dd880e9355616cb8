#!/usr/bin/env python3
"""Print a CSV file's row count, and the figures of each column, as a Markdown list."""

import csv
import sys
from decimal import Decimal, InvalidOperation
from pathlib import Path


def describe(name: str, cells: list[str]) -> str:
    filled = [cell for cell in cells if cell.strip()]
    try:
        numbers = [Decimal(cell) for cell in filled]
        figures = f"total {sum(numbers)}, lowest {min(numbers)}, highest {max(numbers)}"
    except (InvalidOperation, ValueError):
        figures = f"{len(set(filled))} distinct"
    blank = len(cells) - len(filled)
    return f"- {name}: {figures}" + (f", {blank} blank" if blank else "")


def main(path: str) -> None:
    with Path(path).open(encoding="utf-8-sig", newline="") as stream:
        reader = csv.DictReader(stream, restval="")
        rows = list(reader)
        print(f"- rows: {len(rows)}")
        for name in reader.fieldnames or ():
            print(describe(name, [row[name] for row in rows]))


if __name__ == "__main__":
    main(sys.argv[1])
