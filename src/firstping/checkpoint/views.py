"""Tensors made of other tensors' rows, which still compute nothing until they are read."""

from collections.abc import Callable, Sequence

from firstping.checkpoint.tensor import Array, Tensor, Tiles, tiled


def rows_of(tensor: Tensor, first: int, count: int) -> Tensor:
    return Tensor(
        tensor.dtype, (count, tensor.columns), lambda a, b: _moved(tensor.tiles(first + a, first + b), -first)
    )


def stacked(parts: Sequence[Tensor], shape: tuple[int, ...]) -> Tensor:
    """Matrices of one size, one below the other."""
    height = parts[0].rows

    def tiles(start: int, stop: int) -> Tiles:
        for index in range(start // height, -(-stop // height)):
            first = index * height
            yield from _moved(parts[index].tiles(max(start - first, 0), min(stop - first, height)), first)

    return Tensor(parts[0].dtype, shape, tiles)


def computed(dtype: str, shape: tuple[int, ...], compute: Callable[[], Array]) -> Tensor:
    """A tensor that can only be made whole. Each read makes it again, so keep this for small ones."""

    def tiles(start: int, stop: int) -> Tiles:
        return tiled(start, compute().reshape(tensor.rows, tensor.columns)[start:stop].copy())

    tensor = Tensor(dtype, shape, tiles)
    return tensor


def transposed(matrix: Tensor) -> Tensor:
    """Swap rows and columns. Each read takes in the whole matrix, as with `computed`."""
    return computed(matrix.dtype, (matrix.columns, matrix.rows), lambda: matrix.read().T)


def _moved(tiles: Tiles, by: int) -> Tiles:
    return ((slice(rows.start + by, rows.stop + by), tile) for rows, tile in tiles)
