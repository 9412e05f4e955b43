"""Turns a DataFrame's columns, which arrive as Arrow arrays, into NumPy arrays."""

import io
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from PIL import Image, ImageOps

_VECTOR_FIELDS = {"type", "size", "indices", "values"}
_IMAGE_FIELDS = {"height", "width", "nChannels", "data"}
#: Pillow's mode, and the order in which Spark stores the channels, by their count.
_IMAGE_MODES = {1: ("L", "L"), 3: ("RGB", "BGR"), 4: ("RGBA", "BGRA")}
_SPARSE = 0


class BadInput(ValueError):
    """The rows or the Params cannot be used. The driver shows this without a traceback."""


def refusal(name: str, cause: str) -> BadInput:
    return BadInput(f"column {name!r} {cause}")


def _has_fields(kind: pa.DataType, names: set[str]) -> bool:
    return bool(pa.types.is_struct(kind)) and names <= {field.name for field in kind}


def pieces(columns: Sequence[pa.Array], limit_bytes: int) -> Iterator[list[pa.Array]]:
    """Cuts a batch into pieces that take about `limit_bytes` once sparse vectors are dense."""
    rows = len(columns[0])
    row_bytes = sum(column.nbytes for column in columns) // max(rows, 1)
    for column in columns:
        if _has_fields(column.type, _VECTOR_FIELDS):
            row_bytes += 8 * int(pc.max(column.field("size")).as_py() or 0)
    step = max(limit_bytes // max(row_bytes, 1), 1)
    for first in range(0, rows, step):
        yield [column.slice(first, step) for column in columns]


def decode(name: str, column: pa.Array) -> NDArray[Any]:
    """Returns an array with a row for each cell. Strings and image files are objects."""
    kind, types = column.type, pa.types
    if column.null_count:
        raise refusal(name, "holds a null; drop or fill such rows first")
    if types.is_list(kind) or types.is_large_list(kind):
        length = _only_size(name, pc.list_value_length(column).to_numpy())
        values = decode(name, column.flatten())
        return values.reshape(len(column), length, *values.shape[1:])
    if _has_fields(kind, _VECTOR_FIELDS):
        return _dense(name, column)
    if _has_fields(kind, _IMAGE_FIELDS):
        return np.array([_png_of(name, image) for image in column.to_pylist()], object)
    numbers: NDArray[Any] = (
        column.cast(pa.float64()) if types.is_decimal(kind) else column
    ).to_numpy(zero_copy_only=False)
    if kind in (pa.binary(), pa.large_binary(), pa.string(), pa.large_string()):
        return numbers
    if numbers.dtype.kind not in "bfiu":
        raise refusal(name, f"holds {kind}, not numbers, arrays, vectors or images")
    if numbers.dtype.kind == "f" and not np.isfinite(numbers).all():
        raise refusal(name, "holds a NaN or an infinity; drop or fill such rows first")
    return numbers


def _only_size(name: str, sizes: NDArray[Any]) -> int:
    if sizes.min() != sizes.max():
        raise refusal(name, f"has rows of {sizes.min()} and of {sizes.max()} values")
    if sizes[0] == 0:
        raise refusal(name, "has rows without values")
    return int(sizes[0])


def _dense(name: str, vectors: pa.StructArray) -> NDArray[np.float64]:
    is_sparse = vectors.field("type").to_numpy() == _SPARSE
    counts = pc.list_value_length(vectors.field("values")).to_numpy()
    sizes = np.where(is_sparse, vectors.field("size").cast(pa.int32()).fill_null(0), counts)
    shape = len(vectors), _only_size(name, sizes)
    values = decode(name, vectors.field("values").flatten())
    if not is_sparse.any():
        return values.reshape(shape)
    dense = np.zeros(shape)
    of_sparse = np.repeat(is_sparse, counts)
    rows = np.repeat(np.flatnonzero(is_sparse), counts[is_sparse])
    dense[rows, vectors.field("indices").flatten().to_numpy()] = values[of_sparse]
    dense[~is_sparse] = values[~of_sparse].reshape(-1, shape[1])
    return dense


def _png_of(name: str, image: dict[str, Any]) -> bytes:
    """Spark's decoded image becomes a file again, so that both kinds of column are read alike."""
    size, channels = (image["width"], image["height"]), image["nChannels"]
    if channels not in _IMAGE_MODES or len(image["data"] or b"") != size[0] * size[1] * channels:
        raise refusal(name, f"holds {image.get('origin') or 'a row'}, which is no 8-bit image")
    mode, order = _IMAGE_MODES[channels]
    file = io.BytesIO()
    Image.frombytes(mode, size, bytes(image["data"]), "raw", order).save(
        file, "PNG", compress_level=0
    )
    return file.getvalue()


def pixels_of(name: str, files: NDArray[Any], size: tuple[int, int], is_grey: bool) -> NDArray[Any]:
    """Returns N x height x width x channels bytes. Each image is centre-cropped and scaled."""
    images = np.empty((len(files), *size, 1 if is_grey else 3), np.uint8)
    for image, file in zip(images, files, strict=True):
        try:
            whole = ImageOps.exif_transpose(Image.open(io.BytesIO(file)))
            assert whole
            if whole.mode.startswith(("I", "F")):
                raise ValueError("it has more than 8 bits")
            if "A" in whole.mode or "transparency" in whole.info:
                white = Image.new("RGBA", whole.size, "white")
                whole = Image.alpha_composite(white, whole.convert("RGBA"))
            fitted = ImageOps.fit(
                whole.convert("L" if is_grey else "RGB"), size[::-1], Image.Resampling.BILINEAR
            )
        except (OSError, ValueError, Image.DecompressionBombError) as error:
            raise refusal(name, f"holds a file that cannot be read as an image: {error}") from None
        image[...] = np.asarray(fitted).reshape(image.shape)
    return images
