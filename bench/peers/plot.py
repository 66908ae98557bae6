"""Draws docs/plots/speed.svg from the table of loads in docs/benchmarks.md."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"
ROW = re.compile(r"^\| `([\w-]+)` \|.*\| (DuckDB|Polars), .* \| ([\d.]+)x \|", re.MULTILINE)
WIDTH = 720
LEFT = 130
TOP = 44
ROW_HEIGHT = 20
PIXELS_PER_UNIT = 150


def main() -> None:
    loads = sorted(ROW.findall((DOCS / "benchmarks.md").read_text()), key=lambda load: -float(load[2]))
    bottom = TOP + len(loads) * ROW_HEIGHT
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 30}" width="{WIDTH}"',
        ' font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="12" y="24" font-size="15">Speed over the faster of DuckDB and Polars, on two cores</text>',
    ]
    for index, (name, peer, speed) in enumerate(loads):
        top = TOP + index * ROW_HEIGHT
        length = round(float(speed) * PIXELS_PER_UNIT)
        parts.append(f'<text x="{LEFT - 8}" y="{top + 12}" text-anchor="end">{name}</text>')
        parts.append(f'<rect x="{LEFT}" y="{top}" width="{length}" height="15" fill="#4c8fc4"/>')
        parts.append(f'<text x="{LEFT + length + 6}" y="{top + 12}">{speed}x {peer}</text>')
    level = LEFT + PIXELS_PER_UNIT
    parts.append(f'<path d="M{level} {TOP - 4}V{bottom + 2}" stroke="black" stroke-dasharray="4 3"/>')
    parts.append(f'<text x="{level}" y="{bottom + 18}" text-anchor="middle">as fast as the peer</text></svg>')
    (DOCS / "plots/speed.svg").write_text("\n".join(parts) + "\n")


if __name__ == "__main__":
    main()
