"""Build a run's report from its journal, as it stands now."""

from pathlib import Path

from tvmflow.errors import InputError
from tvmflow.report.run_page import run_page
from tvmflow.tracking import runs


def write_report(run: str, path: Path | None = None) -> Path:
    run_id = runs.find_run(run)
    path = path or Path(f"report-{run_id[:8]}.html")
    save_page(run_page(runs.history_of(run_id)), path)
    return path


def save_page(page: str, path: Path) -> None:
    try:
        path = path.expanduser()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(page, encoding="utf-8")
    except OSError as error:
        raise InputError(f"Can't write {path}: {error.strerror}. Choose another file with --html.") from None
