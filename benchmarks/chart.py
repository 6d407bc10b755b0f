"""A bar chart as SVG."""

from html import escape
from pathlib import Path

_LABELS, _BARS, _ROW = 220, 440, 28


def write_bars(path: Path, title: str, values: dict[str, float], highlighted: str) -> None:
    width, height = _LABELS + _BARS + 60, _ROW * (len(values) + 2)
    shapes = [
        f'<rect width="{width}" height="{height}" fill="#fff"/>',
        f'<text x="12" y="24" font-weight="bold">{escape(title)}</text>',
    ]
    for row, (name, value) in enumerate(values.items()):
        top, length = _ROW * (row + 1.5), _BARS * value / max(values.values())
        colour = "#2563eb" if name.startswith(highlighted) else "#a1a1aa"
        shapes += [
            f'<text x="{_LABELS - 8}" y="{top + 14}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="{_LABELS}" y="{top}" width="{length:.1f}" height="19" fill="{colour}"/>',
            f'<text x="{_LABELS + length + 6:.1f}" y="{top + 14}">{value:.1f}</text>',
        ]
    frame = (
        f'xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="sans-serif" font-size="13"'
    )
    path.write_text(f'<svg {frame} fill="#18181b">\n' + "\n".join(shapes) + "\n</svg>\n")
