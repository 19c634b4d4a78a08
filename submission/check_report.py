"""The technical report's PDF."""

import logging
from io import BytesIO
from pathlib import Path

from pypdf import PdfReader

from firstshot.common.errors import InputError
from firstshot.submission.findings import Validation
from firstshot.submission.rules import MAX_REPORT_PAGES, YEARS_OF_PAGE_LIMIT

MAX_REPORT_BYTES = 100 * 2**20


def read_pdf(path: Path) -> bytes:
    if not path.is_file():
        raise InputError(f"{path}: no such file. Check the path.")
    if path.stat().st_size > MAX_REPORT_BYTES or b"%PDF-" not in (pdf := path.read_bytes())[:1024]:
        raise InputError(f"{path} is not a PDF file of up to {MAX_REPORT_BYTES // 2**20} MB. Export the report as one.")
    return pdf


def check_report(path: Path, found: Validation) -> None:
    pdf = read_pdf(path)
    logging.getLogger("pypdf").setLevel(logging.CRITICAL)  # it comments on blemishes that no viewer minds
    try:
        pages = len(PdfReader(BytesIO(pdf)).pages)
    except Exception:  # a damaged PDF can raise nearly anything
        pages = 0
    if not pages:
        found.fault(path, "the PDF is cut off, damaged or locked", "Export it again, without a password.")
    elif pages > MAX_REPORT_PAGES:
        tell = found.fault if found.year in YEARS_OF_PAGE_LIMIT else found.warn
        years = " and ".join(map(str, YEARS_OF_PAGE_LIMIT))
        tell(path, f"{pages} pages", f"Shorten it to {MAX_REPORT_PAGES} pages, the limit in the rules of {years}.")
