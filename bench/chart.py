"""The main comparisons with OpenSSH, as a bar chart in SVG."""

from collections.abc import Iterable, Iterator
from html import escape
from math import log2

from bench.files import BARE
from bench.peers import RATHOLE
from bench.report import Row

CASES = ("download", "upload", "small", "latency", "distant", "exec-true", "cp-source")
WIDTH, TOP, STEP = 820, 64, 38
# The scale is logarithmic, so that half as fast and twice as fast are equally far from level.
LEVEL, DOUBLING, SCALE = 490, 70, (0.5, 1, 2, 4, 8, 16)
MET, MISSED, FAINT = "#1f77b4", "#d9822b", "#666"


def svg(rows: Iterable[Row]) -> str:
    shown = [row for row in rows if row.bound and row.peer_name not in (BARE, RATHOLE)]
    bottom = TOP + STEP * len(shown)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 10}" '
        'font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        _text(10, 24, "Towline's speed as a multiple of the other's. A black mark is the target."),
    ]
    for times in SCALE:
        parts.append(f'<path d="M{_x(times)} {TOP - 6}V{bottom}" stroke="#ddd"/>')
        parts.append(_text(_x(times), TOP - 12, f"{times:g}", FAINT, "middle"))
    for number, row in enumerate(shown):
        parts.extend(_bar(row, TOP + STEP * number))
    return "\n".join([*parts, "</svg>\n"])


def _bar(row: Row, y: int) -> Iterator[str]:
    times, target = (1 / each if row.less_is_better else each for each in (row.ratio, row.bound))
    yield _text(10, y + 14, row.work)
    yield _text(10, y + 29, f"beside {row.peer_name}", FAINT)
    colour = MET if row.met else MISSED
    yield f'<path d="M{LEVEL} {y + 17}H{_x(times)}" stroke="{colour}" stroke-width="18"/>'
    yield f'<path d="M{_x(target)} {y + 4}v26" stroke="#000" stroke-width="2"/>'
    yield _text(max(LEVEL, _x(times), _x(target)) + 6, y + 22, f"{times:.2f}")


def _x(times: float) -> int:
    return round(LEVEL + DOUBLING * log2(min(max(times, SCALE[0]), SCALE[-1])))


def _text(x: int, y: int, text: str, colour: str = "#000", anchor: str = "start") -> str:
    plain = escape(text.replace("`", ""), quote=False)
    return f'<text x="{x}" y="{y}" fill="{colour}" text-anchor="{anchor}">{plain}</text>'
