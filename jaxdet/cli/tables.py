"""Tables on standard output."""

from collections.abc import Iterable
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table

from jaxdet.core.console import escape_control_characters


def format_percentage(row: dict[str, Any], key: str) -> str:
    """Format the fraction `row[key]` as a percentage."""
    if key not in row:
        return ""
    return "-" if row[key] is None else f"{100 * row[key]:.1f}"


def print_table(headings: list[str], rows: Iterable[list[Any]]) -> None:
    numbers = (Column(heading, justify="right") for heading in headings[1:])
    table = Table(Column(headings[0], overflow="fold"), *numbers, box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*(escape_control_characters(str(cell)) for cell in row))
    Console(markup=False, emoji=False, highlight=False).print(table)
