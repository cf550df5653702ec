"""Load a table into a `Dataset` (`load.py`), and parse new rows with its stored schema (`new_rows.py`).

A custom data source can build on `Reading`, `read_cells`, `read_target` and `schema_of`.
"""

from pairfold.data.io.options import Reading
from pairfold.data.io.readers import read_cells, read_chunks
from pairfold.data.parsing.schema import schema_of
from pairfold.data.parsing.target import read_target
from pairfold.data.tables.load import load_table
from pairfold.data.tables.new_rows import read_new_rows

__all__ = ["Reading", "load_table", "read_cells", "read_chunks", "read_new_rows", "read_target", "schema_of"]
