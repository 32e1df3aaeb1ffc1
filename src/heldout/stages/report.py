"""Collect every finding in one page, and write its figures as files."""

from heldout.config.params import Params
from heldout.core import paths
from heldout.core.console import print_status
from heldout.reporting.contents import Report
from heldout.reporting.page import write_report


def main(params: Params) -> None:
    write_report(Report.load(params))
    print_status(f"The report is {paths.PAGE}; its figures are in {paths.FIGURES}.")
