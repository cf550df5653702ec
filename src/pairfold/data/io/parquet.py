"""Read Parquet files in batches of bounded size.

Parquet stores a repeated value once, so the sizes in its metadata underestimate the memory that a batch needs.
"""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pairfold.data.io.cells import iter_string_sizes
from pairfold.data.io.limits import BATCH_BYTES, check_bytes, check_shape

PREFIX_ENCODING = "DELTA_BYTE_ARRAY"  # each value shares a prefix with the previous one; not readable as a dictionary


def read_batches(path: Path, n_cells: int, enforce_limits: bool) -> Iterator[pa.RecordBatch]:
    """Yield the Parquet file `path` in batches of about `n_cells` cells and at most BATCH_BYTES of strings."""
    pd.io.parquet.get_engine("pyarrow")  # registers pandas' extension types, without which a Period is an integer
    with pq.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False) as file:
        metadata = file.metadata
        chunks = [
            metadata.row_group(group).column(position)
            for group in range(metadata.num_row_groups)
            for position in range(metadata.num_columns)
        ]
        n_values = sum(chunk.num_values for chunk in chunks)  # includes the items of lists
        batch_rows = n_cells * metadata.num_rows // max(n_values, 1)
        if enforce_limits:
            check_shape(0, metadata.num_columns)
            check_shape(n_values, 1)
            check_bytes(sum(chunk.total_uncompressed_size for chunk in chunks))
        n_bytes, max_length = 0, 1
        for size_arrays in _scan_string_sizes(path, metadata, chunks):
            n_bytes += sum(pc.sum(sizes, min_count=0).as_py() for sizes in size_arrays)
            max_length = max(max_length, sum(pc.max(sizes).as_py() or 0 for sizes in size_arrays))
            if enforce_limits:
                check_bytes(n_bytes)
        if n_bytes > BATCH_BYTES:
            batch_rows = min(batch_rows, BATCH_BYTES // max_length)
        names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
        yield from file.iter_batches(max(batch_rows, 1), columns=names)


def _scan_string_sizes(
    path: Path, metadata: pq.FileMetaData, chunks: list[pq.ColumnChunkMetaData]
) -> Iterator[list[pa.Array]]:
    """Yield the byte lengths of the strings in `path`, one batch of one column at a time, without expanding repeats."""
    for position in range(metadata.num_columns):
        column, column_chunks = metadata.schema.column(position), chunks[position :: metadata.num_columns]
        if not column.physical_type.endswith("BYTE_ARRAY"):
            continue
        prefixed_sizes = [
            chunk.total_uncompressed_size for chunk in column_chunks if PREFIX_ENCODING in chunk.encodings
        ]
        max_value_size = column.length or max(prefixed_sizes, default=0)  # 0 if it can be read as a dictionary
        with pq.ParquetFile(path, metadata=metadata, read_dictionary=[] if max_value_size else [position]) as file:
            batch_rows = max(BATCH_BYTES // max(max_value_size, 256), 1)
            for batch in file.iter_batches(batch_rows, columns=[column.path]):
                yield [sizes for values in batch.columns for sizes in iter_string_sizes(values)]
