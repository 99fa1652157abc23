"""The command line. Each command imports what it needs, so that help and bad input answer at once."""

import contextlib
import os
import sys
import traceback
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from harness.base import limits
from harness.base.errors import Exit, Failure
from harness.servers.addresses import ignore_client_variables, redact

app = typer.Typer(
    help="A load and consistency benchmark for cache invalidation on Redis and PostgreSQL.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they would print local variables, passwords among them
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Strategies = Annotated[
    list[str] | None,
    Option(
        "--strategy", "-s", metavar="NAME|FILE|all", help="A strategy, or a service's YAML file; repeat to compare."
    ),
]
Configs = Annotated[
    list[str] | None, Option("--config", "-c", metavar="NAME|FILE.yaml", help="A workload; repeat to compare.")
]
Sets = Annotated[list[str] | None, Option("--set", metavar="a.b=VALUE", help="Change a key of the workload.")]
Out = Annotated[Path | None, Option(metavar="DIR", help="A new or empty folder. Default: a new one in results/.")]
Postgres = Annotated[str | None, Option(metavar="URL", envvar="STALEBENCH_POSTGRES", help="Your own PostgreSQL.")]
Redis = Annotated[str | None, Option(metavar="URL", envvar="STALEBENCH_REDIS", help="Your own Redis or Valkey.")]
ServerBin = Annotated[
    list[Path] | None,
    Option(metavar="DIR", envvar="STALEBENCH_SERVER_BIN", help="Where your own server programs are; may be repeated."),
]
Folder = Annotated[Path, Argument(metavar="DIR", help="A result folder.")]
Markdown = Annotated[Path | None, Option(metavar="FILE", help="Write a summary for a pull request.")]
Junit = Annotated[Path | None, Option(metavar="FILE", help="Write JUnit XML.")]
BenchmarkJson = Annotated[
    Path | None, Option("--benchmark-json", "--json", metavar="FILE", help="Write JSON for github-action-benchmark.")
]


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"stalebench {version('stalebench')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


@app.command("list")
def list_() -> None:
    """Show the strategies, with their promises and options, and the workloads."""
    from harness.cli import listing

    listing.show()


@app.command()
def run(
    strategy: Strategies = None,
    config: Configs = None,
    set_: Sets = None,
    sweep: Annotated[list[str] | None, Option(metavar="a.b=V1,V2", help="Run once for each value of a key.")] = None,
    repeat: Annotated[int, Option(min=1, metavar="N", help="Rounds, each with the next seed.")] = 1,
    out: Out = None,
    postgres: Postgres = None,
    redis: Redis = None,
    server_bin: ServerBin = None,
    expect_workers: Annotated[int | None, Option(min=1, metavar="N", help="Wait for N `stalebench worker`s.")] = None,
    bind: Annotated[
        str, Option(metavar="HOST", help="Where to wait for them. There is no authentication.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(min=1, max=65535, help="On which port.")] = 5557,
    web: Annotated[bool, Option("--web", help="Show the live run in Locust's web UI, on loopback.")] = False,
    web_port: Annotated[int, Option(min=0, max=65535, metavar="PORT")] = 8089,
    yes: Annotated[bool, Option("--yes", "-y", help="Overwrite the rows of a service on another host.")] = False,
) -> None:
    """Run strategies or services under workloads, verify every read and save the results."""
    from harness.catalog import plan

    sets = [*(set_ or ()), *([f"workers={expect_workers}"] if expect_workers else ())]
    planned = plan.make(strategy or ["double_delete"], config or ["default"], sets, sweep or (), repeat)

    from harness.cli import running
    from harness.cli.bench import Listen
    from harness.servers.embedded import ServerChoice

    address = (True, bind, port) if expect_workers else (False, "127.0.0.1", 0)
    listen = Listen(*address, web_port if web else None)
    raise typer.Exit(running.run(planned, out, ServerChoice(postgres, redis, server_bin or ()), listen, yes))


@app.command()
def report(folders: Annotated[list[Path], Argument(metavar="DIR...", help="Result folders.")], out: Out = None) -> None:
    """Verify stored runs again, compare them, and write summary.csv and report.html."""
    from harness.cli import offline

    raise typer.Exit(offline.report(folders, out))


@app.command()
def explain(
    folder: Folder, episodes: Annotated[int, Option(min=1, max=8, metavar="N", help="How many for each run.")] = 3
) -> None:
    """Print the worst stale episodes as timelines of who did what when."""
    from harness.cli import offline

    offline.explain(folder, episodes)


@app.command()
def check(
    folder: Folder,
    baseline: Annotated[Path | None, Option(metavar="DIR", help="The result to compare with.")] = None,
    markdown: Markdown = None,
    junit: Junit = None,
    benchmark_json: BenchmarkJson = None,
) -> None:
    """The CI gate: exit 1 on a broken promise or threshold, or a regression against the baseline."""
    from harness.cli import offline

    raise typer.Exit(offline.check(folder, baseline, offline.Exports(markdown, junit, benchmark_json)))


@app.command()
def regress(
    base: Annotated[str, Argument(metavar="REF", help="The git revision to compare the working tree with.")],
    strategy: Strategies = None,
    config: Configs = None,
    set_: Sets = None,
    repeat: Annotated[int, Option(min=1, metavar="N", help="Rounds, each with the next seed.")] = 3,
    out: Out = None,
    server_bin: ServerBin = None,
    markdown: Markdown = None,
    junit: Junit = None,
    benchmark_json: BenchmarkJson = None,
) -> None:
    """Run a git revision's strategies and the working tree's in turns, then check one against the other."""
    from harness.cli import offline, regression
    from harness.servers.embedded import ServerChoice

    request = regression.Request(base, strategy or ["double_delete"], config or ["ci"], set_ or [], repeat)
    exports = offline.Exports(markdown, junit, benchmark_json)
    raise typer.Exit(regression.regress(request, out, ServerChoice(bin_folders=server_bin or ()), exports))


@app.command()
def races(
    strategy: Strategies = None,
    scenario: Annotated[list[str] | None, Option(metavar="NAME", help="Only this scenario; may be repeated.")] = None,
    set_: Annotated[list[str] | None, Option("--set", metavar="strategies.NAME.OPTION=VALUE")] = None,
    json_: Annotated[Path | None, Option("--json", metavar="FILE", help="Write the matrix as JSON.")] = None,
    mermaid: Annotated[Path | None, Option(metavar="FILE", help="Write the races as Mermaid in Markdown.")] = None,
    max_time: Annotated[
        str | None, Option(metavar="DURATION", help="For the whole search.", show_default="1m a strategy, 5m at most")
    ] = None,
    server_bin: ServerBin = None,
) -> None:
    """Find each strategy's races by trying every order of its steps, and draw them."""
    from harness.cli import racing

    request = racing.Request(strategy or ["all"], scenario or (), set_ or (), max_time)
    raise typer.Exit(racing.races(request, json_, mermaid, server_bin or ()))


@app.command()
def worker(
    master: Annotated[str, Option(metavar="HOST", help="The machine that runs `stalebench run --expect-workers`.")],
    port: Annotated[int, Option(min=1, max=65535)] = 5557,
    postgres: Postgres = None,
    redis: Redis = None,
) -> None:
    """Generate load for a master on another machine. It runs the code that the master sends."""
    from harness.cli import running

    raise typer.Exit(running.work_for(master, port, postgres, redis))


@app.command()
def clean(postgres: Postgres = None, redis: Redis = None) -> None:
    """Remove the schemas, replication slots and keys that killed runs left on your own servers."""
    from harness.cli import running

    running.clean(postgres, redis)


@app.command()
def schema() -> None:
    """Print the JSON Schema of a workload, for an editor's completion."""
    import json

    from harness.workload.loading import json_schema

    print(json.dumps(json_schema(), indent=1))


def main() -> None:
    ignore_client_variables()
    limits.allow_more_open_files()
    try:
        app()
    except Failure as failure:
        print(f"stalebench: {redact(str(failure))}", file=sys.stderr)
        _leave(failure.code)
    except SystemExit as end:
        _leave(end.code if isinstance(end.code, int) else Exit.INVALID)
    except Exception as error:  # a bug of ours must not exit with 1, which accuses a strategy
        limit = limits.named_in(str(error))
        print(f"stalebench: {limit}" if limit else redact(traceback.format_exc()), file=sys.stderr)
        _leave(Exit.INVALID)


def _leave(code: int) -> None:
    """Native threads (gevent's, ZeroMQ's, Arrow's) can crash the interpreter's teardown, and the code with it."""
    with contextlib.suppress(OSError):
        sys.stdout.flush()
    os._exit(code)
