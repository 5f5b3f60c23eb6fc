"""The sentences and the bar that `status` shows."""

from rich.text import Text

from slingshot.status.gather import Pool

BAR_WIDTH = 60
_STYLES = "green", "cyan", "dim"
_BLOCKS = "█▒·"
_PLAIN = "#=."


def bar_cells(pool: Pool, width: int) -> list[int]:
    """The widths of in use, reserved but idle, and free. Whatever is not zero shows."""
    parts = pool.in_use, max(pool.reserved - pool.in_use, 0), pool.free
    cells = [max(round(width * part / sum(parts)), 1) if part else 0 for part in parts]
    cells[cells.index(max(cells))] += width - sum(cells)
    return cells


def pool_bar(pool: Pool, width: int, *, blocks: bool) -> Text:
    """The bar, and its legend on a second line."""
    used, idle, free = marks = [
        Text(mark, style)
        for mark, style in zip(_BLOCKS if blocks else _PLAIN, _STYLES, strict=True)
    ]
    cells = zip(marks, bar_cells(pool, width), strict=True)
    bar = Text().join(Text(mark.plain * count, mark.style) for mark, count in cells)
    legend = Text("   ").join(
        [
            Text.assemble(used, f" {pool.in_use:,} in use"),
            Text.assemble(idle, f" {max(pool.reserved - pool.in_use, 0):,} reserved but idle"),
            Text.assemble(free, f" {pool.free:,} free"),
        ]
    )
    return Text.assemble("[", bar, "]\n ", legend)


def duration(seconds: float) -> str:
    for unit, length in ("days", 86400), ("h", 3600), ("min", 60):
        if seconds >= 2 * length:
            return f"{seconds // length:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
