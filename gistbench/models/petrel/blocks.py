"""Petrel's two kinds of block. Each takes and returns the cells (B, H, C, T) and the rows (B, T, E)."""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gistbench.models import kernels
from gistbench.models.clusters import TYPICAL_QUERIES, Clusters
from gistbench.models.layers import Linear, attend, by_rows, linear
from gistbench.models.network import ContextCache, remember

# The most telling columns talk to their row through slots of their own; later ones share them in turn.
SLOTS, SLOT_CHANNELS = 48, 8
# These channels are summed over all columns.
POOLED_CHANNELS = 24
COLUMN_HEADS, BINNINGS = 4, 2
WIDEST_HEAD = 64
EPS = 1e-6
# A slot carries about 1 / SLOTS of its channel's energy.
SLOT_GAIN = 0.6 * SLOTS**0.5


def widened(x: Tensor) -> Tensor:
    """Out of bfloat16, which is too coarse for sums and for the residual stream."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def normed(x: Tensor, dim: int = -1) -> Tensor:
    """At a root mean square of one."""
    wide = widened(x)
    return (wide * ((wide * wide).mean(dim=dim, keepdim=True) + EPS).rsqrt()).to(x.dtype)


class Map(Linear):
    """A linear map that starts by multiplying sizes by about `gain`."""

    def __init__(self, n_in: int, n_out: int, gain: float = 1.0) -> None:
        super().__init__(n_in, n_out, bias=False)
        nn.init.normal_(self.weight, std=gain / n_in**0.5)


class CellMap(Map):
    def forward(self, cells: Tensor) -> Tensor:  # type: ignore[override]
        return by_column(self.weight, cells)


def by_column(matrices: Tensor, cells: Tensor) -> Tensor:
    """One matrix, or one for each column, applied to each cell. `@` would first copy the channels to the end."""
    matrices = matrices.expand(*cells.shape[:2], -1, -1)
    return torch.bmm(matrices.flatten(0, 1), cells.flatten(0, 1)).unflatten(0, cells.shape[:2])


class Gated(nn.Module):
    """SwiGLU. At the default `gain` it adds nothing to its residual stream until it is trained."""

    def __init__(self, n_in: int, n_hidden: int, n_out: int, gain: float = 0.0, kind: type[Map] = Map) -> None:
        super().__init__()
        self.gate, self.value, self.out = kind(n_in, n_hidden), kind(n_in, n_hidden), kind(n_hidden, n_out, gain)

    def forward(self, x: Tensor) -> Tensor:
        return self.out(F.silu(self.gate(x)) * self.value(x))


class Bins(nn.Module):
    """From what the context put into each column's bins, to what a cell learns by falling into one."""

    def __init__(self, cell: int) -> None:
        super().__init__()
        width = 2 * cell
        self.names = nn.Parameter(0.2 * torch.randn(cell, width))
        self.from_means, self.from_sizes = Map(cell, width), nn.Parameter(0.2 * torch.randn(2, width))
        self.mlp = Gated(width, width, width, gain=1.0)
        self.query, self.key, self.value = Map(width, width), Map(width, width), Map(width, width)
        self.from_others, self.column_mlp = Map(width, width, gain=0.0), Gated(width, width, width)
        self.reading = Gated(width, width, cell, gain=0.2)
        self.loudness = Map(width, SLOT_CHANNELS + POOLED_CHANNELS, gain=0.0)

    def forward(self, members: Tensor, cells: Tensor) -> tuple[Tensor, Tensor]:
        """The bins' messages (B, H, C, bins), and how loudly each column speaks to the rows (B, H, channels)."""
        counts = widened(members).sum(dim=-1, keepdim=True)
        shares = counts / counts.sum(dim=2, keepdim=True)
        sizes = (counts.log1p() / 3 - 1) * self.from_sizes[0] + (8 * (shares + 1e-6).sqrt() - 1) * self.from_sizes[1]
        bins = self.from_means(members @ cells.mT / (counts + 1)) + sizes + self.names
        bins = bins + self.mlp(bins)

        columns = (bins * shares).sum(dim=2)
        columns = columns + self.from_others(self._attention(normed(columns)))
        columns = columns + self.column_mlp(normed(columns))
        # Each channel has length one over the columns, so that a few among a hundred can take all of it.
        loudness = (widened(self.loudness(normed(columns))).log_softmax(dim=1) / 2).exp()
        return self.reading(normed(bins + columns[:, :, None])).mT, loudness

    def _attention(self, columns: Tensor) -> Tensor:
        maps = self.query, self.key, self.value
        queries, keys, values = (each(columns).unflatten(-1, (COLUMN_HEADS, -1)).transpose(1, 2) for each in maps)
        weights = (queries @ keys.mT * keys.shape[-1] ** -0.5).softmax(dim=-1)
        return (weights @ values).transpose(1, 2).flatten(2)


class ColumnBlock(nn.Module):
    """Cells hear their row, fall into soft bins, read them, and report back. Its time is linear in the cells."""

    def __init__(self, width: int, cell: int, loudness: float) -> None:
        super().__init__()
        self.to_cells, self.to_slots = Map(width, cell, gain=0.7), Map(width, SLOTS * SLOT_CHANNELS)
        self.from_slot = CellMap(SLOT_CHANNELS, cell, gain=0.1)
        self.to_bins, self.bins = CellMap(cell, cell, gain=2.0), Bins(cell)
        self.mlp = Gated(cell, cell * 3 // 2, cell, kind=CellMap)
        self.outgoing = Map(cell, SLOT_CHANNELS + POOLED_CHANNELS)
        self.from_slots = Map(SLOTS * SLOT_CHANNELS, width, gain=loudness)
        self.from_pool = Map(POOLED_CHANNELS, width, gain=0.2 * loudness)

    def forward(self, cells: Tensor, rows: Tensor, n: int, cache: ContextCache | None) -> tuple[Tensor, Tensor]:
        n_tables, n_columns = cells.shape[:2]
        if kernels.can_run(cells) and kernels.ENABLED and n_tables == 1:
            return self._fused(cells.contiguous(), rows, n, cache)
        slots = torch.arange(n_columns * SLOT_CHANNELS, device=cells.device) % (SLOTS * SLOT_CHANNELS)
        heard = normed(rows).to(cells.dtype).mT
        to_each = self.to_slots.weight.index_select(0, slots).expand(n_tables, -1, -1) @ heard
        to_all = self.to_cells.weight.expand(n_tables, -1, -1) @ heard
        cells = cells + to_all[:, None] + self.from_slot(to_each.unflatten(1, (n_columns, -1)))

        unit = normed(cells, dim=2)
        members = self.to_bins(unit).unflatten(2, (BINNINGS, -1)).softmax(dim=3).flatten(2, 3).to(cells.dtype)
        messages, loudness = remember(cache, self, lambda: self.bins(members[..., :n], unit[..., :n]))
        cells = cells + by_column(messages, members)
        cells = cells + self.mlp(normed(cells, dim=2))

        unit, outgoing = normed(cells, dim=2), loudness[..., None] * self.outgoing.weight
        in_slots = by_column(outgoing[:, :, :SLOT_CHANNELS], unit).flatten(1, 2)
        pooled = unit.flatten(1, 2).mT @ outgoing[:, :, SLOT_CHANNELS:].mT.flatten(1, 2)
        from_slots = SLOT_GAIN * self.from_slots.weight.index_select(1, slots)
        return cells, rows + in_slots.mT @ from_slots.mT.expand(n_tables, -1, -1) + self.from_pool(pooled)

    def _fused(self, cells: Tensor, rows: Tensor, n: int, cache: ContextCache | None) -> tuple[Tensor, Tensor]:
        """The same in our own kernels, which overwrite the cells."""
        from gistbench.models.kernels.cells import fall_into_bins, read_bins

        def run(kernel: Callable[..., None], *operands: Tensor | float) -> None:
            plain = [each.detach().contiguous().numpy() if isinstance(each, Tensor) else each for each in operands]
            shares = np.array_split(np.arange(0, cells.shape[-1], kernels.LANES), torch.get_num_threads())
            kernels.side_by_side(lambda tiles: kernel(tiles, *plain), shares)

        unit, members = torch.empty_like(cells), torch.empty_like(cells)
        maps = (each.weight for each in (self.to_cells, self.to_slots, self.from_slot, self.to_bins))
        run(fall_into_bins, cells[0], normed(rows)[0].mT, *maps, BINNINGS, EPS, unit[0], members[0])
        messages, loudness = remember(cache, self, lambda: self.bins(members[..., :n], unit[..., :n]))

        outgoing = (loudness[0, ..., None] * self.outgoing.weight).split([SLOT_CHANNELS, POOLED_CHANNELS], dim=1)
        maps = (each.weight for each in (self.mlp.gate, self.mlp.value, self.mlp.out))
        n_slots = min(cells.shape[1], SLOTS) * SLOT_CHANNELS
        slots, pool = (cells.new_empty(size, cells.shape[-1]) for size in (n_slots, POOLED_CHANNELS))
        run(read_bins, cells[0], members[0], messages[0], *outgoing, *maps, EPS, slots, pool)
        return cells, rows + linear(slots.mT, SLOT_GAIN * self.from_slots.weight[:, :n_slots]) + self.from_pool(pool.mT)


class RowBlock(nn.Module):
    """Gated attention over the context's rows, which sharpens as they grow in number."""

    def __init__(self, width: int, sharpness: float) -> None:
        super().__init__()
        self.head_width = min(WIDEST_HEAD, width // 2)
        n_heads = width // self.head_width
        self.query, self.key, self.value = Map(width, width), Map(width, width), Map(width, width)
        # A row then starts by attending to rows like it, which is slow to learn from noise.
        self.key.weight.data.copy_(self.query.weight.data)
        self.focus, self.volume = Map(width, n_heads, gain=0.0), Map(width, n_heads, gain=0.0)
        self.sharpness = nn.Parameter(torch.full((2, n_heads, 1, self.head_width), sharpness))
        self.out, self.mlp = Map(width, width, gain=0.0), Gated(width, width * 3 // 2, width)

    def forward(self, rows: Tensor, n: int, cache: ContextCache | None, last: bool) -> Tensor:
        """The `last` block returns the queries alone, since nothing reads the others."""
        unit = normed(rows)
        memory = remember(cache, self, lambda: self._memory(unit[:, :n]))
        n_keys = memory.n_keys if isinstance(memory, Clusters) else memory[0].shape[2]
        if last:
            rows, unit = rows[:, n:], unit[:, n:]
        queries = self._queries(unit, n_keys).to(memory[1].dtype)
        volume = 2 * self.volume(unit).sigmoid().mT[..., None]
        heard = memory.attend(queries) if isinstance(memory, Clusters) else attend(queries, *memory)
        rows = rows + self.out((heard * volume).transpose(1, 2).flatten(2))
        return by_rows(lambda piece: piece + self.mlp(normed(piece)), rows)

    def _memory(self, context: Tensor) -> tuple[Tensor, Tensor] | Clusters:
        keys, values = normed(self._heads(self.key, context)), self._heads(self.value, context)
        if not Clusters.suit(keys):
            return keys, values
        n = context.shape[1]
        return Clusters.fit(keys, values, self._queries(context[:, :: -(-n // TYPICAL_QUERIES)], n))

    def _queries(self, unit: Tensor, n_keys: int) -> Tensor:
        focus = 2 * self.focus(unit).sigmoid().mT[..., None]
        # With math.log, torch.compile would compile again for every length.
        sharpness = self.sharpness[0] + self.sharpness[1] * self.sharpness.new_full((), n_keys).log() / 6
        return normed(self._heads(self.query, unit)) * focus * sharpness

    def _heads(self, projection: Map, rows: Tensor) -> Tensor:
        return projection(rows).unflatten(-1, (-1, self.head_width)).transpose(1, 2)
