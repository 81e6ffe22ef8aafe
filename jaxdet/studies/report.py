"""A study's report: one page that needs no other file, and CSV files beside it."""

import base64

import jinja2
from matplotlib.figure import Figure

from jaxdet.io.figures import encode_figure
from jaxdet.io.files import write_atomically
from jaxdet.studies import charts, tables
from jaxdet.studies.comparison import SCORES, Comparison


def write_report(study: Comparison) -> None:
    loader = jinja2.PackageLoader("jaxdet.studies", ".")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined
    )
    page = environment.get_template("report.html").render(
        study=study,
        tables=tables,
        metric=SCORES[study.metric],
        repeats=len(next(iter(study.arms.values())).repeats),
        progress=_encode_data_url(charts.plot_progress(study)),
        sensitivity=_encode_data_url(charts.plot_sensitivity(study)),
    )
    write_atomically(study.folder / "report.html", page)
    tables.write_csv_files(study)


def _encode_data_url(figure: Figure | None) -> str | None:
    if figure is None:
        return None
    return "data:image/png;base64," + base64.b64encode(encode_figure(figure)).decode()
