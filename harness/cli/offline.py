"""`stalebench report`, `explain` and `check`: the commands that need no server."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.base.errors import BadInput, Exit, Failure
from harness.results import folder as folders
from harness.results.summary import Summary


@dataclass(frozen=True)
class Exports:
    markdown: Path | None
    junit: Path | None
    benchmark_json: Path | None

    def __post_init__(self) -> None:
        refuse_unwritable(self.markdown, self.junit, self.benchmark_json)


def refuse_unwritable(*paths: Path | None) -> None:
    for path in filter(None, paths):
        if path.is_dir() or not path.parent.is_dir():
            raise BadInput(f"cannot write {path}: {'it is a folder' if path.is_dir() else 'its folder does not exist'}")


def write_text(path: Path, text: str) -> None:
    try:
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise Failure(f"cannot write {path}: {error.strerror}") from None


def present(runs: Sequence[Summary], folder: Path) -> Exit:
    from harness.compare import gate
    from harness.report import terminal

    terminal.show(runs)
    _write_report(runs, folder)
    print(f"\nReport: {folder / 'report.html'}")
    return gate.exit_code(runs)


def _write_report(runs: Sequence[Summary], folder: Path) -> None:
    from harness.report import files

    try:
        files.write(folder, runs)
    except OSError as error:
        raise Failure(
            f"cannot write the report in {folder}: {error.strerror}; name another folder with --out"
        ) from None


def report(results: Sequence[Path], out: Path | None) -> Exit:
    found = folders.find_runs(results)
    from harness.cli.verifying import verify
    from harness.report.progress import Progress

    runs = []
    with Progress() as progress:
        for place, folder in enumerate(found):
            progress.begin(place, f"verifying {place + 1} of {len(found)}")
            runs.append(verify(folder))
    in_place = out is None and len(results) == 1
    missing = [each for folder in results for each in folders.missing_runs(folder)]
    code = present(sorted(runs, key=lambda run: run.started), results[0] if in_place else folders.claim(out, "report"))
    for each in missing:
        print(f"INCOMPLETE: {each}")
    return Exit.INVALID if missing else code


def explain(folder: Path, episodes: int) -> None:
    from harness.report import terminal

    terminal.show_episodes(_summaries(folder), episodes)


def check(folder: Path, baseline: Path | None, exports: Exports, newcomers: Sequence[str] = ()) -> Exit:
    runs, old_runs = _summaries(folder), _summaries(baseline) if baseline else None
    missing = [each for result in (folder, baseline) if result for each in folders.missing_runs(result)]
    from harness.compare import gate
    from harness.report import exports as formats

    verdict = gate.judge(runs, old_runs, missing, newcomers)
    print(formats.text(verdict))
    texts = formats.markdown(verdict), formats.junit(verdict), formats.benchmark_json(runs)
    for path, text in zip((exports.markdown, exports.junit, exports.benchmark_json), texts, strict=True):
        if path:
            write_text(path, text)
    return verdict.code


def _summaries(result: Path) -> list[Summary]:
    def summary(folder: Path) -> Summary:
        if (folder / folders.SUMMARY).exists():
            return folders.read_summary(folder)
        from harness.cli.verifying import verify

        return verify(folder)

    return [summary(folder) for folder in folders.find_runs([result])]
