"""Findings as a matrix, as sequence diagrams for a terminal, and as Mermaid."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from harness.races.findings import FOR_A_WHILE, NOT_EXHAUSTED, NOT_FOR_SERVICES, SAFE, STUCK, Finding, Race
from harness.races.steps import POSTGRES, REDIS
from harness.races.story import QUEUED_JOB, TIME_LIMIT

LEGEND = """\
safe N: no stale read in any of N schedules.  a while: stale, but it heals by itself.  stuck: stale until the TTL.
N/M: N of M schedules end that way.  slow: only if a step outlasts a delay or a TTL.  +: the search was not exhausted.
"safe" holds for its scenario alone: only these operations, at most one fault, and each command or statement
atomic. Keys lapse only in `expiry` and `eviction`. In read_own_write only the writer's own reads count."""
_WIDTH = 120
_LANE = 15


def matrix(findings: Sequence[Finding]) -> str:
    """A column for each strategy, in as many blocks as a terminal's width needs."""
    names = ["scenario", *dict.fromkeys(finding.scenario for finding in findings)]
    columns: dict[str, list[str]] = {}
    for finding in findings:
        columns.setdefault(finding.strategy, [finding.strategy]).append(_cell(finding))
    blocks = [_padded(names)]
    for column in map(_padded, columns.values()):
        if len(blocks[-1][0]) + len(column[0]) > _WIDTH and blocks[-1] != _padded(names):
            blocks.append(_padded(names))
        blocks[-1] = [line + cell for line, cell in zip(blocks[-1], column, strict=True)]
    return "\n\n".join("\n".join(line.rstrip() for line in block) for block in blocks)


def _padded(column: list[str]) -> list[str]:
    return [cell.ljust(max(map(len, column)) + 2) for cell in column]


def verdict_line(finding: Finding) -> str:
    return f"{finding.strategy}, {finding.scenario}: {_cell(finding)}"


def _cell(finding: Finding) -> str:
    tally, verdict = finding.tally, finding.verdict
    if not finding.is_explored:
        return "not explored"
    if verdict in (SAFE, NOT_EXHAUSTED):
        return f"safe {tally.schedules}" if verdict == SAFE else verdict
    word, count = ("stuck", tally.stuck) if verdict == STUCK else ("a while", tally.violations)
    slow = all(race.pause for race in finding.races if race.verdict == verdict)
    return f"{word} +" if finding.limits else f"{word} {count}/{tally.schedules}" + (" slow" if slow else "")


def limits(findings: Sequence[Finding]) -> list[str]:
    scenarios: dict[tuple[str, str], list[str]] = {}
    for finding in findings:
        for why in finding.limits:
            scenarios.setdefault((finding.strategy, why), []).append(finding.scenario)
    return [
        f"Not {'explored' if why == NOT_FOR_SERVICES else 'exhausted'}: {name}: {why} (in {', '.join(where)})"
        for (name, why), where in scenarios.items()
    ]


def as_json(finding: Finding) -> dict[str, Any]:
    return {
        "strategy": finding.strategy,
        "scenario": finding.scenario,
        **finding.tally._asdict(),
        "verdict": finding.verdict,
        "exhausted": not finding.limits,
        "limits": finding.limits,
        "cold": finding.cold._asdict(),
        "warm": finding.warm._asdict(),
        "broken": finding.broken,
    }


def distinct_races(findings: Sequence[Finding]) -> Iterator[tuple[Finding, Race]]:
    """A fault's scenario includes the schedules where it does not strike; each race is shown once."""
    seen = set()
    for finding in findings:
        for race in finding.races:
            if (identity := (finding.strategy, tuple(race.steps))) not in seen:
                seen.add(identity)
                yield finding, race


def title(finding: Finding, race: Race) -> str:
    return f"{finding.strategy}, {finding.scenario}: {race.verdict}" + (f" when {race.fault}" if race.fault else "")


def caption(finding: Finding, race: Race) -> str:
    held = f"has held v1 for {race.age:g} s" if race.age else "is cold" if race.age is None else "holds v1"
    sentences = [f"{race.setting[0].upper()}{race.setting[1:]}; the cache {held}."]
    if race.pause:
        unknown = {QUEUED_JOB: "the queued job's delay", TIME_LIMIT: "a time limit in the code"}
        delay = unknown.get(race.outlasted, f"the {race.outlasted} of {race.pause * 1000:g} ms")
        what = "an operation or the replica's lag" if finding.scenario == "replica" else "an operation"
        sentences.append(f"{'Here' if finding.limits else 'This happens only if'} {what} takes longer than {delay}.")
    if race.verdict == FOR_A_WHILE and not finding.limits:
        sentences.append("Later steps heal it.")
    if any("#a" in step.text for step in race.steps):
        sentences.append("#a and so on stand for hashes.")
    return " ".join(sentences)


def _lanes(race: Race) -> list[str]:
    actors = dict.fromkeys(step.actor for step in race.steps if step.actor != REDIS)
    return [*actors, REDIS, POSTGRES]


def for_terminal(finding: Finding, race: Race) -> str:
    lanes = _lanes(race)
    middle = {lane: _LANE * place + _LANE // 2 for place, lane in enumerate(lanes)}
    lines = [title(finding, race), caption(finding, race), "".join(lane.center(_LANE) for lane in lanes).rstrip()]
    for step in race.steps:
        row = ["|" if column in middle.values() else " " for column in range(max(middle.values()) + 1)]
        start = middle[step.actor]
        row[start] = "o" if step.target else "*"
        if step.target:
            row[start + 1 : middle[step.target]] = "-" * (middle[step.target] - start - 2) + ">"
        lines.append(f"{''.join(row)}  {step.text}" + (f" = {step.reply}" if step.reply else ""))
    return "\n".join(lines)


def as_mermaid(finding: Finding, race: Race) -> str:
    ids = {lane: f"p{place}" for place, lane in enumerate(_lanes(race))}
    lines = ["sequenceDiagram", *(f"    participant {ids[lane]} as {_escaped(lane)}" for lane in ids)]
    for step in race.steps:
        if not step.target:
            lines.append(f"    Note over {ids[step.actor]}: {_escaped(step.text)}")
            continue
        lines.append(f"    {ids[step.actor]}->>{ids[step.target]}: {_escaped(step.text)}")
        if step.reply:
            lines.append(f"    {ids[step.target]}-->>{ids[step.actor]}: {_escaped(step.reply)}")
    heading = re.sub(r"[^\w ,:'.-]", lambda match: f"&#{ord(match[0])};", title(finding, race))
    return "\n".join([f"### {heading}", "", caption(finding, race), "", "```mermaid", *lines, "```", ""])


def _escaped(text: str) -> str:
    return re.sub(r"[^\w ,:'.()=-]", lambda match: f"#{ord(match[0])};", text)
