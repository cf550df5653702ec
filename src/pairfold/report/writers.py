"""Write the report files of one run or of several datasets. matplotlib is imported only when a page is written."""

from pathlib import Path
from typing import TYPE_CHECKING

from pairfold.files import make_damaged_file_error, write_json, write_text
from pairfold.spec.run import RUN_FORMAT

if TYPE_CHECKING:
    from pairfold.report.across.aggregate import AcrossReportData
    from pairfold.report.report_data import ReportData


def write_report(report_data: "ReportData", path: Path, figure_format: str | None = None) -> list[Path]:
    """Write the HTML report of `report_data` to `path`.

    With a `figure_format`, pdf or svg, also save each figure as a file, and return the paths of those files.
    """
    from pairfold.report.figures import save_figures
    from pairfold.report.page import build_sections, render_page

    for directory in report_data.directories:
        for model in directory.spec.models:
            if directory.is_finished(model) and (damaged_files := directory.find_damaged_files(model)):
                raise make_damaged_file_error(damaged_files[0])
    write_text(path, render_page(report_data))
    return save_figures(build_sections(report_data), path, figure_format) if figure_format else []


def write_across_report(across: "AcrossReportData", path: Path, figure_format: str | None = None) -> list[Path]:
    """Write the HTML report of `across` to `path`, and its figures as `write_report` does.

    `result.json` is written beside `report.html`, but not beside a page for another metric or margin.
    """
    from pairfold.report.across.page import build_across_sections, render_across_page
    from pairfold.report.figures import save_figures

    if path.name == "report.html":
        write_json(path.with_name("result.json"), {"format": RUN_FORMAT, "across": across.result})
    write_text(path, render_across_page(across, path.parent))
    return save_figures(build_across_sections(across), path, figure_format) if figure_format else []
