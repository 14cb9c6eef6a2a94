"""Reads CSV files as people and spreadsheets save them, in batches, for millions of rows."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import TextIO

import numpy as np

from pacer.base import textfile
from pacer.base.errors import InputError

from .arrays import Ints

MAX_NUMBER = 1 << 40
DELIMITERS = "\t;|,"
HEADER_WITHIN = 30  # lines
# Small enough that a batch stays in the CPU's cache, and is freed before the collector sees it.
BATCH_ROWS = 256
SYNONYMS = {"path": "name", "file": "name", "filename": "name", "url": "name", "size": "bytes"}


def _heading(cell: str) -> str:
    word = re.sub(r"[\W_]", "", cell).lower()
    return "bytes" if word == "sizebytes" else SYNONYMS.get(word, word)


class Table:
    """A CSV file whose header has one of `layouts`. Other columns are ignored."""

    def __init__(self, path: Path, *layouts: Sequence[str]) -> None:
        self.path = path
        try:
            self._encoding = textfile.encoding(path.read_bytes())
            with self._open() as file:
                lines = [file.readline(1 << 16) for _ in range(HEADER_WITHIN)]
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from None
        except UnicodeError:
            raise InputError(f"{path}: not text; save it as CSV in UTF-8") from None
        sniffer = csv.Sniffer()
        for self._skip, line in enumerate(lines, 1):
            sniffer.preferred = sorted(DELIMITERS, key=line.count, reverse=True)
            try:
                self.delimiter = sniffer.sniff(line.replace('"', ""), DELIMITERS).delimiter
            except csv.Error:
                continue
            cells = next(csv.reader([line], delimiter=self.delimiter), [])
            self.headings = [_heading(cell) for cell in cells]
            # Spaces in a name are its own, unless the header shows that cells are padded.
            self.padded = any(cell.startswith(" ") for cell in cells)
            for self.layout in layouts:
                if all(self.headings.count(column) == 1 for column in self.layout):
                    return
        if not "".join(lines).strip():
            raise InputError(f"{path}: the file is empty; list the objects under a header")
        wanted = " or ".join(f"'{','.join(layout)}'" for layout in layouts)
        raise InputError(f"{path}: found no header; make the first line {wanted}")

    def _open(self) -> TextIO:
        return self.path.open(encoding=self._encoding.replace("utf_8", "utf_8_sig"), newline="")

    def _records(self) -> Iterator[tuple[int, list[list[str]]]]:
        """Yield batches of records, each with the number of its first line."""
        with self._open() as file:
            reader = csv.reader(
                islice(file, self._skip, None),
                delimiter=self.delimiter,
                skipinitialspace=self.padded,
            )
            while True:
                line = self._skip + reader.line_num + 1
                try:
                    records = list(islice(reader, BATCH_ROWS))
                except (csv.Error, UnicodeError) as error:
                    raise InputError(
                        f"{self.path}:{self._skip + reader.line_num}: {error}; "
                        "look for an open quote, and save the file as CSV in UTF-8"
                    ) from None
                if not records:
                    return
                yield line, records

    def batches(self) -> Iterator["Batch"]:
        return (Batch(self, line, records) for line, records in self._records())


class Batch:
    """Some rows of a table. A clean batch is read without a Python step for each row."""

    def __init__(self, table: Table, line: int, records: list[list[str]]) -> None:
        self._table, self._line, self._records = table, line, records
        self._rows = records
        width = len(table.headings)
        last = self._cells(table.layout[-1]) if set(map(len, records)) == {width} else [""]
        if "" in last or not "".join(last).isdecimal():
            self._rows = [record for record in records if self._is_row(record)]
            for row, cells in enumerate(self._rows):
                if "".join(cells[width:]).strip():
                    raise self.error(row, f"too many fields; quote any with {table.delimiter!r}")
                cells += [""] * (width - len(cells))

    def _is_row(self, record: list[str]) -> bool:
        """Blank lines and repeats of the header are no rows."""
        return bool("".join(record).strip()) and list(map(_heading, record)) != self._table.headings

    def __len__(self) -> int:
        return len(self._rows)

    def _cells(self, column: str) -> list[str]:
        return list(map(itemgetter(self._table.headings.index(column)), self._rows))

    def text(self, column: str) -> list[str]:
        cells = self._cells(column)
        if self._table.padded:
            cells = [cell.strip() for cell in cells]
        if "" in cells or "\0" in "".join(cells):
            row = next(row for row, cell in enumerate(cells) if not cell or "\0" in cell)
            raise self.error(row, f"{cells[row]!r} is no {column}; fill it in or remove the row")
        return cells

    def numbers(self, column: str) -> Ints:
        cells = self._cells(column)
        try:
            values = list(map(int, cells))
        except ValueError:
            values = [_spelled_number(cell, self._table.delimiter) for cell in cells]
        if values and not 0 <= min(values) <= max(values) <= MAX_NUMBER:
            row = next(row for row, value in enumerate(values) if not 0 <= value <= MAX_NUMBER)
            raise self.error(
                row, f"{column} is {cells[row]!r}; write plain digits, from 0 to {MAX_NUMBER}"
            )
        return np.array(values, np.int64)

    def error(self, row: int, message: str) -> InputError:
        line = self._line
        for record in self._records:
            if record is self._rows[row]:
                break
            line += 1 + "".join(record).count("\n")
        return InputError(f"{self._table.path}:{line}: {message}")


def _spelled_number(cell: str, delimiter: str) -> int:
    """Read 1,234,567 or 12.0. Return -1 for what is no whole number, or could be read two ways."""
    text = cell.strip().lstrip("'")
    if whole := re.fullmatch(r"(\d{1,15})([.,]0{1,2})?", text):
        return int(whole[1])
    grouped = re.fullmatch(r"[1-9]\d{0,2}([.,'’\s])\d{3}(\1\d{3}){0,3}", text)
    decimal_mark = "," if delimiter == ";" else "."
    if grouped and (grouped[2] or grouped[1] != decimal_mark):
        return int(text.replace(grouped[1], ""))
    return -1
