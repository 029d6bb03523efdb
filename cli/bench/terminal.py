"""Prints a report as Rich tables that fit in 80 columns."""

from __future__ import annotations

import sys

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from ..terminal import harmless, show
from . import tables
from .results import Earlier, Report


def _drawn(table: tables.Table) -> RichTable:
    drawn = RichTable(box=box.HORIZONTALS, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    for number, heading in enumerate(table.columns):
        drawn.add_column(heading, justify="left" if number < table.labels else "right")
    for section in table.sections:
        for row in section:
            drawn.add_row(*[Text(harmless(cell), overflow="fold") for cell in row])
        drawn.add_section()
    return drawn


def show_report(report: Report, earlier: Earlier | None) -> None:
    console = Console()
    show(sys.stdout, *tables.setting_lines(report))
    compared = [tables.comparison_table(report, earlier)] if earlier else []
    for table in (tables.contenders_table(report), *tables.summary_tables(report), *compared):
        show(sys.stdout, "", (table.title, "bold"))
        console.print(_drawn(table))
    if notes := tables.note_lines(report):
        show(sys.stdout, "", *[(note, "yellow") for note in notes])
