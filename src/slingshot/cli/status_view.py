"""The bar that `status` draws of the pool."""

from rich.text import Text

from slingshot.core.picture import Pool

BAR_WIDTH = 60
_KINDS = ("in use", "green"), ("reserved but idle", "cyan"), ("free", "dim")
_BLOCKS = "█▒·"
_PLAIN = "#=."


def bar_cells(pool: Pool, width: int) -> list[int]:
    """The widths of in use, reserved but idle, and free. Whatever is not zero shows."""
    parts = _parts(pool)
    cells = [max(round(width * part / sum(parts)), 1) if part else 0 for part in parts]
    cells[cells.index(max(cells))] += width - sum(cells)
    return cells


def pool_bar(pool: Pool, width: int, *, blocks: bool) -> Text:
    """The bar, and its legend on a second line."""
    bar, legend = Text(), []
    marks, cells = _BLOCKS if blocks else _PLAIN, bar_cells(pool, width)
    for mark, count, (meaning, style), part in zip(marks, cells, _KINDS, _parts(pool), strict=True):
        bar.append(mark * count, style)
        legend.append(Text.assemble((mark, style), f" {part:,} {meaning}"))
    return Text.assemble("[", bar, "]\n ", Text("   ").join(legend))


def _parts(pool: Pool) -> tuple[int, int, int]:
    return pool.in_use, max(pool.reserved - pool.in_use, 0), pool.free
