"""Rows of text as aligned columns, for the terminal."""

from collections.abc import Collection, Sequence


def aligned(rows: Sequence[Sequence[str]], right: Collection[int] = ()) -> list[str]:
    """The columns in `right` hold numbers."""
    from rich.cells import cell_len  # Only a run with a table waits for it.

    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def padded(index: int, cell: str) -> str:
        room = " " * (widths[index] - cell_len(cell))
        return room + cell if index in right else cell + room

    return ["  ".join(padded(*each) for each in enumerate(row)).rstrip() for row in rows]
