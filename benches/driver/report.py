"""The results as Markdown tables."""

from collections.abc import Sequence

from .targets import Target
from .throughput import Result, over_flink, speedup


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in (header, ["-" * width for width in widths], *rows):
        print("|", " | ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)), "|")
    print()


def number(value: float | None) -> str:
    return "" if value is None else f"{value:.2f}"


def result_row(result: Result, results: list[Result]) -> dict[str, str]:
    seconds = [run.seconds for run in result.runs]
    return {
        "workload": result.workload,
        "engine": result.engine,
        "M records/s": number(result.records / result.seconds / 1e6),
        "median s": number(result.seconds),
        "range s": f"{min(seconds):.2f}-{max(seconds):.2f}",
        "x best Flink": number(over_flink(result, results)),
        "x timely": number(speedup(result, results, lambda engine: engine == "timely")),
        "CPU s": number(result.cpu_seconds),
        "peak MiB": f"{result.peak_rss_mib:.0f}",
        "output": "ok" if result.is_right else "WRONG",
    }


def target_row(target: Target, value: float | None) -> list[str]:
    verdict = "not measured" if value is None else "met" if target.is_met_by(value) else "MISSED"
    return [target.figure, f"{target.bound} {target.limit:g}", number(value), verdict]


def print_report(results: list[Result], judged: list[tuple[Target, float | None]]) -> None:
    if rows := [result_row(result, results) for result in results]:
        print_table(list(rows[0]), [list(row.values()) for row in rows])
    print_table(["figure", "target", "measured", "verdict"], [target_row(*pair) for pair in judged])
