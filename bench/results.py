"""Measurements, and the table, the chart and the page that show them."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from html import escape
from pathlib import Path
from statistics import geometric_mean

INGOT = "Ingot"


@dataclass(frozen=True)
class Timing:
    ms: float
    error: float
    build_seconds: float = 0  # with no cache


@dataclass(frozen=True)
class Row:
    name: str
    batch: int
    timings: dict[str, Timing]  # by program; one that could not run the workload is absent
    bound: float  # on the error
    in_mean: bool = True  # not where the peer is too weak for the ratio to mean much

    def is_right(self, program: str) -> bool:
        return program in self.timings and self.timings[program].error <= self.bound

    @property
    def speedup(self) -> float | None:
        """Over the fastest peer. Ingot's time counts only if its outputs are right."""
        peers = [timing.ms for program, timing in self.timings.items() if program != INGOT]
        return min(peers) / self.timings[INGOT].ms if peers and self.is_right(INGOT) else None

    def cell(self, program: str) -> str:
        if program not in self.timings:
            return "-"
        return f"{self.timings[program].ms:.4g}" + ("" if self.is_right(program) else " (wrong)")


def least_seconds(call: Callable[[], object], budget: float) -> float:
    """Of as many calls as fit in the budget. A first call meets fresh memory, so slow ones get three, within reason."""
    times: list[float] = []
    while sum(times) < (budget if len(times) >= 3 else 10 * budget):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def markdown_table(lines: list[list[str]]) -> str:
    """The first line is the heading."""
    first, *rest = (max(map(len, column)) for column in zip(*lines, strict=True))
    lines = [lines[0], ["-" * first, *("-" * (width - 1) + ":" for width in rest)], *lines[1:]]
    return "\n".join(
        "| " + " | ".join([name.ljust(first), *map(str.rjust, cells, rest)]) + " |" for name, *cells in lines
    )


def table(rows: list[Row], programs: list[str]) -> str:
    lines = [
        [
            "Workload",
            "Batch",
            *(f"{program}, ms" for program in programs),
            "Speed-up",
            "Ingot's error",
            "Ingot's build, s",
        ]
    ]
    for row in rows:
        speedup = f"{row.speedup:.2f}x" if row.speedup else "-"
        own = row.timings.get(INGOT)
        figures = [f"{own.error:.1e}", f"{own.build_seconds:.1f}"] if own else ["-", "-"]
        lines.append([row.name, str(row.batch), *map(row.cell, programs), speedup, *figures])
    if speedups := [row.speedup for row in rows if row.speedup and row.in_mean]:
        label = "Geometric mean" + ("" if len(speedups) == len(rows) else f" of {len(speedups)}")
        lines.append([label, "", *("" for _ in programs), f"{geometric_mean(speedups):.2f}x", "", ""])
    return markdown_table(lines)


def chart(rows: list[Row], title: str) -> str:
    """An SVG with a bar for each speed-up."""
    bars = [(f"{row.name}, batch {row.batch}", row.speedup) for row in rows if row.speedup]
    left, top, pitch = 200, 44, 24
    scale = 440 / max([1.0, *(speedup for _, speedup in bars)])
    bottom = top + pitch * len(bars)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="700" height="{bottom + 30}" font-family="sans-serif"'
        ' font-size="13" fill="#222">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        f'<text x="12" y="24" font-weight="bold">{escape(title)}</text>',
    ]
    for index, (label, speedup) in enumerate(bars):
        y = top + pitch * index
        parts += [
            f'<text x="{left - 8}" y="{y + 13}" text-anchor="end">{escape(label)}</text>',
            f'<rect x="{left}" y="{y}" width="{speedup * scale:.1f}" height="17" fill="#d9822b"/>',
            f'<text x="{left + max(speedup, 1) * scale + 6:.1f}" y="{y + 13}">{speedup:.2f}x</text>',
        ]
    parts += [
        f'<path d="M{left + scale:.1f} {top - 6}V{bottom}" stroke="#222" stroke-dasharray="3"/>',
        f'<text x="{left + scale:.1f}" y="{bottom + 16}" text-anchor="middle">the fastest peer</text>',
    ]
    return "\n".join([*parts, "</svg>\n"])


def replace_section(page: Path, name: str, text: str) -> None:
    """Replaces what stands between the page's markers of this name, and leaves the rest."""
    opening, closing = f"<!-- {name} -->", f"<!-- /{name} -->"
    section = f"{opening}\n{text}\n{closing}"
    old = page.read_text() if page.exists() else ""
    new, count = re.subn(f"{opening}.*?{closing}", lambda _: section, old, flags=re.DOTALL)
    page.write_text(new if count else f"{old}\n{section}\n")


def update_page(page: Path, kind: str, setting: str, rows: list[Row], programs: list[str]) -> None:
    image = page.with_name(f"{page.stem}-{kind}.svg")
    image.write_text(chart(rows, f"Ingot's speed on the {kind.upper()}, over that of the fastest peer"))
    replace_section(page, kind, f"{setting}\n\n{table(rows, programs)}\n\n![Speed-ups]({image.name})")
