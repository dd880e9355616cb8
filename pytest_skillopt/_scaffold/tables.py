"""Named columns of a CSV or JSON lines file, and dotted paths into the JSON that they hold."""

import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from pytest_skillopt._core import limits
from pytest_skillopt._core.errors import InputError, Problem, did_you_mean
from pytest_skillopt._core.files import read_text
from pytest_skillopt._core.text import count, one_line
from pytest_skillopt._suites.readers.document import read_document
from pytest_skillopt._suites.readers.strict_json import find_flaw

_DELIMITERS = "\t;|,"
"""Where a header holds several, the first of these parts its cells."""
_SNIFFED_CHARS = 1000
_HEADER_WITHIN = 50
_MOST_PROBLEMS = 10


class TableRow(NamedTuple):
    line: int
    values: dict[str, Any]
    """By the names that were asked for. None where the row has nothing."""


def read_rows(path: Path, names: Sequence[str]) -> list[TableRow]:
    """The rows in which any of these columns or paths holds something."""
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers", ".parquet"):
        raise InputError(Problem(path, "this is not a text file", "export it as CSV in UTF-8"))
    read = _json_rows if path.suffix.lower() in (".jsonl", ".ndjson", ".json") else _csv_rows
    rows = list(islice(read(path, names), limits.FILE_CASES + 1))
    if len(rows) > limits.FILE_CASES:
        cause = f"the file has more than the limit of {limits.FILE_CASES:,} rows"
        raise InputError(Problem(path, cause, "keep a few hundred", rows[-1].line))
    found = [TableRow(line, {n: _at(cells, _steps(n)) for n in names}) for line, cells in rows]
    for name in names:
        if rows and _steps(name)[1:] and all(row.values[name] is None for row in found):
            known = [one_line(each, 60) for each in islice(_paths_in(rows[0].values), 30)]
            raise InputError(Problem(path, f"no row has {name!r}", did_you_mean(name, known)))
    return [row for row in found if any(as_text(each) for each in row.values.values())]


def as_text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return (value or "").strip()
    return json.dumps(value, ensure_ascii=False)


def unpacked(value: Any) -> Any:
    """Exports of traces put JSON into a cell or a string."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return value if find_flaw(inner := json.loads(value)) else inner
    return value


@lru_cache(maxsize=1024)
def _steps(name: str) -> list[str]:
    return re.sub(r"\[(-?[0-9]+)\]", r".\1", _key(name)).split(".")


def _at(value: Any, steps: list[str]) -> Any:
    """A key may itself hold dots, as in a flattened export, so the longest one is taken."""
    if not steps:
        return value
    value = unpacked(value)
    if isinstance(value, list) and re.fullmatch(r"-?[0-9]{1,9}", steps[0]):
        at = int(steps[0])
        return _at(value[at], steps[1:]) if -len(value) <= at < len(value) else None
    if isinstance(value, dict) and (keys := _starts_of(steps, list(value))):
        return _at(value[keys[0]], steps[len(_steps(keys[0])) :])
    return None


def _starts_of(steps: list[str], keys: Sequence[str]) -> list[str]:
    """The keys that spell the longest start of a path."""
    starts = [key for key in keys if (own := _steps(key)) == steps[: len(own)]]
    longest = max((len(_steps(key)) for key in starts), default=0)
    return [key for key in starts if len(_steps(key)) == longest]


def _paths_in(value: Any, above: str = "") -> Iterator[str]:
    value = unpacked(value)
    if not isinstance(value, dict | list):
        yield above.removeprefix(".")
        return
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value[:2]):
        yield from _paths_in(inner, f"{above}.{key}")


def _csv_rows(path: Path, names: Sequence[str]) -> Iterator[TableRow]:
    csv.field_size_limit(limits.LINE_BYTES)
    stream = io.StringIO(read_text(path))
    top = [stream.readline() for _ in range(_HEADER_WITHIN)]
    above, delimiter, header = _find_header(path, top, names)
    columns = {key: header.index(key) for key in _columns(path, above, header, names)}
    stream.seek(sum(map(len, top[:above])))
    reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = above + 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells[len(header) :]):
                cause = f"the row has {count(len(cells), 'cell')}, and the header {len(header)}"
                fix = f'put "double quotes" round a cell that holds {delimiter!r}'
                raise InputError(Problem(path, cause, fix, line))
            values = {k: cells[at].strip() if at < len(cells) else "" for k, at in columns.items()}
            is_header = all(_key(k) == _key(v) for k, v in values.items())  # Of a joined file.
            if any(values.values()) and not is_header:
                yield TableRow(line, values)
            line = above + reader.line_num + 1
    except csv.Error as error:
        fix = 'close each "quoted cell", and write a quote inside one as ""'
        raise InputError(Problem(path, f"this is not valid CSV: {error}", fix, line)) from None


def _find_header(path: Path, top: list[str], names: Sequence[str]) -> tuple[int, str, list[str]]:
    """The first line that holds all the names: its number, delimiter and cells."""
    readings = [(number, *_split(text)) for number, text in enumerate(top, 1)]

    def found(cells: list[str]) -> int:
        return sum(bool(_starts_of(_steps(name), cells)) for name in names)

    whole = (reading for reading in readings if found(reading[2]) == len(names))
    return next(whole, None) or max(readings, key=lambda r: (found(r[2]), len(r[2]) > 1))


def _split(line: str) -> tuple[str, list[str]]:
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_DELIMITERS)
    try:
        delimiter = sniffer.sniff(line[:_SNIFFED_CHARS], _DELIMITERS).delimiter
        return delimiter, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:  # One cell, such as a title.
        return ",", [line.strip().strip('"')]


def _json_rows(path: Path, names: Sequence[str]) -> Iterator[TableRow]:
    document = read_document(path)
    if document.problems:
        raise InputError(*document.problems[:_MOST_PROBLEMS])
    keys = list(dict.fromkeys(key for _, record in document.records for key in record))
    columns = _columns(path, None, keys, names)
    for line, record in document.records:
        yield TableRow(line, {key: record.get(key) for key in columns})


def _columns(path: Path, line: int | None, header: list[str], names: Sequence[str]) -> list[str]:
    """The column in which each name's path starts."""
    known = [one_line(cell, 40) for cell in header[:30] if cell.strip()]
    if not known:
        raise InputError(Problem(path, "the file is empty", "name the file that holds the data"))
    found = {name: _starts_of(_steps(name), header) for name in names}
    problems = [
        Problem(path, f"two columns are named {name!r}", "rename one", line)
        if columns
        else Problem(path, f"no column is named {name!r}", did_you_mean(name, known), line)
        for name, columns in found.items()
        if len(columns) != 1
    ]
    if problems:
        raise InputError(*problems)
    return [column for (column,) in found.values()]


def _key(name: str) -> str:
    return " ".join(name.casefold().split())
