"""Draws docs/images/speedups.svg from the rows of docs/performance.md whose ratio is in bold."""

import math
import re
from html import escape
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"
ROW = re.compile(r"^\| (.+?) \| (.+?) \|.*\*\*([\d.]+)x\*\*", re.MULTILINE)
WIDTH, LABEL_WIDTH, PARITY, DOUBLING, LINE = 900, 470, 570, 50, 26


def x_of(ratio: float) -> float:
    return PARITY + DOUBLING * math.log2(ratio)


def text(x: float, y: float, anchor: str, words: str) -> str:
    return f'<text x="{x:.0f}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'


def draw(rows: list[tuple[str, str, str]]) -> str:
    bottom = LINE * (len(rows) + 1)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + LINE}"'
        ' font-family="sans-serif" font-size="13" fill="#222">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(PARITY, 16, "start", "times as fast as the peer (logarithmic)"),
    ]
    for tick in (0.5, 1, 2, 4, 8, 16, 32, 64):
        colour = "#222" if tick == 1 else "#ddd"
        parts.append(f'<path d="M{x_of(tick):.0f} {LINE}V{bottom}" stroke="{colour}"/>')
        parts.append(text(x_of(tick), bottom + 16, "middle", f"{tick:g}"))
    for number, (what, peer, ratio) in enumerate(rows, start=1):
        y, end = LINE * number + 17, x_of(float(ratio))
        colour = "#2a6fb0" if float(ratio) >= 1 else "#c0492b"
        parts.append(text(LABEL_WIDTH, y, "end", f"{what}, against {peer}".replace("`", "")))
        parts.append(f'<path d="M{PARITY} {y - 4}H{end:.0f}" stroke="{colour}" stroke-width="16"/>')
        parts.append(text(max(end, PARITY) + 6, y, "start", f"{ratio}x"))
    return "\n".join([*parts, "</svg>\n"])


if __name__ == "__main__":
    found = ROW.findall((DOCS / "performance.md").read_text())
    (DOCS / "images/speedups.svg").write_text(draw(found))
