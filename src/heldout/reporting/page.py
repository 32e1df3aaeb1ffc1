"""Writing the report: one HTML file that needs nothing else, and its figures as files."""

import base64
import io
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from heldout.config.params import Params
from heldout.core import paths
from heldout.core.console import format_count, print_status
from heldout.core.files import (
    back_up,
    format_csv,
    format_yaml,
    hash_files,
    read_json,
    write_bytes,
    write_json,
)
from heldout.core.findings import Cell, Gallery, Matrix, Plot, Table, format_error
from heldout.reporting.contents import Report, Section
from heldout.reporting.figures import list_figure_rows, render_svg
from heldout.reporting.methods import write_methods
from heldout.reporting.next_steps import list_next_steps

_MAX_ROWS = 30


def write_report(report: Report) -> None:
    """Write the page and its figure files. The same report gives the same bytes."""
    sections = report.list_sections()
    files = {path: content for section in sections for path, content in _export_section(section)}
    template = make_environment(report.headline.task).get_template("page.html")
    html = template.render(
        report=report,
        sections=sections,
        drawings=files,
        steps=list_next_steps(report),
        methods=write_methods(report),
    )
    _replace_figures(files)
    write_bytes(paths.PAGE, html.encode(errors="backslashreplace"))


def _export_section(section: Section) -> Iterator[tuple[Path, bytes]]:
    """Yield the files of a section's figures, and of the tables that the page truncates."""
    for figure in section.figures:
        if not isinstance(figure, Gallery):
            yield (path := _get_figure_file(section, figure)), render_svg(figure)
            yield path.with_suffix(".csv"), format_csv(*list_figure_rows(figure))
    for number, table in enumerate(section.tables, start=1):
        if (
            len(table.rows) > _MAX_ROWS
            and (path := _get_table_file(section, number)) != section.csv
        ):
            yield path, format_csv(table.columns, table.rows)


def _replace_figures(files: dict[Path, bytes]) -> None:
    """Replace the figure files that an earlier report wrote and nobody has edited."""
    digests = read_json(paths.FIGURE_DIGESTS) if paths.FIGURE_DIGESTS.exists() else {}
    for file in paths.FIGURES.glob("*.*"):
        if file.name in digests and digests[file.name] == hash_files(file):
            file.unlink()
        elif file in files and not digests:  # format 1 recorded no digests
            back_up(file, paths.get_backup_directory())
            file.unlink()
    for file, content in files.items():
        if file.exists() and file.read_bytes() != content:
            print_status(f"Kept {file}, which you edited. Move it to get the new figure.")
        else:
            write_bytes(file, content)
            digests[file.name] = hash_files(file)
    write_json(paths.FIGURE_DIGESTS, {f.name: digests.get(f.name) for f in files}, indent=None)


def _get_figure_file(section: Section, figure: Plot | Matrix) -> Path:
    return paths.FIGURES / f"{section.key}-{figure.name}.svg"


def _get_table_file(section: Section, number: int) -> Path:
    if number == 1 and section.csv:
        return section.csv
    return paths.FIGURES / f"{section.key}-table-{number}.csv"


def make_environment(task: str) -> Environment:
    environment = Environment(
        loader=PackageLoader("heldout.reporting"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        most_rows=_MAX_ROWS, figure_file=_get_figure_file, table_file=_get_table_file
    )
    environment.filters.update(
        base64=lambda content: base64.b64encode(content).decode(),
        cell=_format_cell,
        counted=format_count,
        error=partial(format_error, task=task),
        holds_text=_holds_text,
        image_width=_get_image_width,
        yaml=_format_params,
    )
    return environment


def _format_cell(value: Cell, percent: bool) -> str:
    if value is None or isinstance(value, str):
        return "\N{EN DASH}" if value is None else value
    if percent:
        return f"{value:.2%}"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def _holds_text(table: Table, column: int) -> bool:
    return any(isinstance(row[column], str) for row in table.rows[:_MAX_ROWS])


def _get_image_width(png: str) -> int:
    return Image.open(io.BytesIO(base64.b64decode(png))).width


def _format_params(params: Params) -> str:
    """The params as YAML, without what only says where one machine keeps things."""
    values = params.model_dump(mode="json", exclude={"data": {"path", "mirrors"}, "cluster": True})
    for section, key in (("model", "weights"), ("model", "files"), ("data", "table")):
        values[section][key] = _shorten_paths(values[section][key])
    return format_yaml(values)


def _shorten_paths(value: str | list[str] | None) -> object:
    if isinstance(value, list):
        return list(map(_shorten_paths, value))
    return f".../{Path(value).name}" if value and Path(value).is_absolute() else value
