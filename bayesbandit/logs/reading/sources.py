"""Open a file, a folder, a pipe or a frame as a table. Its suffix says what format a file has."""

import atexit
import io
import lzma
import mmap
import re
import struct
import time
import zipfile
from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import IO, Any, NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pyarrow.feather
import pyarrow.parquet

from bayesbandit import validate
from bayesbandit.errors import InputError
from bayesbandit.logs.reading import delimited, json_lines, text, workbook
from bayesbandit.logs.reading.table import Cells, Raw, Table, from_frame, key

MAX_BYTES = 4 * 2**30  # of text, or of anything that is decompressed
PARQUET = ".parquet", ".pq"
WORKBOOKS = ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"
COMPRESSED = ".gz", ".bz2", ".zst", ".xz", ".zip"
# Any suffix that is not listed here or above is taken for delimited text.
UNSUPPORTED = (
    ".7z", ".accdb", ".avro", ".db", ".dbf", ".doc", ".docx", ".duckdb", ".h5", ".hdf5", ".htm",
    ".html", ".json", ".mat", ".mdb", ".nc", ".npy", ".npz", ".numbers", ".orc", ".pdf", ".pickle",
    ".pkl", ".por", ".rar", ".rda", ".rdata", ".rds", ".sas7bdat", ".sav", ".sql", ".sqlite",
    ".sqlite3", ".tar", ".tgz", ".xml", ".xpt", ".yaml", ".yml",
)  # fmt: skip
FORMATS = "delimited text, JSON Lines (.jsonl), Parquet, Feather, Excel and Stata"
_DAMAGED = (
    ValueError, OSError, EOFError, RuntimeError, struct.error, lzma.LZMAError, zipfile.BadZipFile,
    pa.ArrowException,
)  # fmt: skip

# Arrow's threads let go of Python's buffers just after a read returns, and abort the process if
# Python is closing by then. These seconds at exit let them finish.
THREADS_FINISH = 0.05
atexit.register(time.sleep, THREADS_FINISH)


class Contents(NamedTuple):
    """A file's bytes, decompressed, and the name that says what they are."""

    name: PurePath
    data: Any


def open_table(
    source: Any, required: Sequence[Any], sheet: str | None = None, encoding: str | None = None
) -> Table:
    """Where a title may stand above it, the header is the first row with the `required` names."""
    is_file = isinstance(source, str) or hasattr(source, "__fspath__") or hasattr(source, "read")
    is_folder = is_file and not hasattr(source, "read") and Path(source).expanduser().is_dir()
    contents = load(source) if is_file and not is_folder and not is_frame(source) else None
    suffix, wanted = contents and contents.name.suffix.lower(), {key(name) for name in required}
    if sheet is not None and suffix not in WORKBOOKS:
        raise InputError(f"this is not a workbook, so it has no sheet {sheet!r}")
    if contents is None:
        return _from_folder(Path(source).expanduser()) if is_folder else _from_any_frame(source)
    if suffix in UNSUPPORTED:
        raise InputError(f"the format {suffix} is not supported; the formats are {FORMATS}")
    try:
        return _by_suffix(contents, wanted, sheet, encoding)
    except InputError:
        raise
    except _DAMAGED as error:
        raise InputError(f"{contents.name} cannot be read as a {suffix} file: {error}") from None


def _by_suffix(contents: Contents, wanted: set[str], sheet: str | None, encoding: Any) -> Table:
    name, data = contents
    suffix = name.suffix.lower()
    if suffix in WORKBOOKS:
        return workbook.open_workbook(bytes(data), wanted, sheet)
    if suffix in PARQUET:
        fragment = pyarrow.dataset.ParquetFileFormat().make_fragment(pa.py_buffer(data))
        return _from_arrow(fragment, fragment.physical_schema.names)
    if suffix in (".feather", ".arrow", ".ipc"):
        return _from_any_frame(pyarrow.feather.read_table(pa.BufferReader(data)))
    if suffix == ".dta":
        frame = pd.read_stata(io.BytesIO(data))
        return from_frame(frame.set_axis(frame.index + 1))
    if len(data) > MAX_BYTES:
        raise InputError(f"{name} is past the limit of {MAX_BYTES // 2**30} GB of text")
    data = text.as_utf8(data, encoding, str(name))
    if suffix in (".jsonl", ".ndjson"):
        return _from_any_frame(json_lines.read_json_lines(data))
    return delimited.open_delimited(data, wanted)


def load(source: Any) -> Contents:
    """All that a file, a pipe or an open binary file holds."""
    data: Any
    if hasattr(source, "read"):
        if isinstance(source, io.TextIOBase):
            raise TypeError("an open file must be binary, as 'rb' and sys.stdin.buffer give it")
        name, data = PurePath(str(getattr(source, "name", "the stream"))), _drain(source)
    elif not (name := Path(source).expanduser()).exists():
        raise FileNotFoundError(f"there is no file {str(source)!r}")
    else:
        with name.open("rb") as file:
            mapped = name.is_file() and name.stat().st_size  # Copying would double the time.
            data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if mapped else _drain(file)
    contents = Contents(PurePath(name.name), data)
    try:
        return _decompress(contents) if name.suffix.lower() in COMPRESSED else contents
    except _DAMAGED as error:
        raise InputError(f"{name.name} cannot be decompressed: {error}") from None


def _decompress(contents: Contents) -> Contents:
    stream, inner = pa.BufferReader(contents.data), PurePath(contents.name.stem)
    match contents.name.suffix.lower():
        case ".xz":
            return Contents(inner, _drain(lzma.LZMAFile(stream)))
        case ".zip":
            archive = zipfile.ZipFile(stream)
            # macOS adds hidden files of its own.
            members = [m for m in archive.namelist() if not re.search(r"(^|/)\.|/$", m)]
            if len(members) != 1:
                raise InputError(f"it must hold one file, but has {validate.listing(members)}")
            return Contents(PurePath(members[0]), _drain(archive.open(members[0])))
    codec = pa.Codec.detect(contents.name.name.lower()).name
    return Contents(inner, _drain(pa.CompressedInputStream(stream, codec)))


def _drain(stream: IO[bytes] | Any) -> bytearray:
    data = bytearray()
    while piece := stream.read(2**24):
        data += piece
        if len(data) > MAX_BYTES:
            raise InputError(f"it is past the limit of {MAX_BYTES // 2**30} GB")
    return data


def is_frame(source: Any) -> bool:
    """Whether it is a table of pandas, polars, Arrow or the like."""
    return isinstance(source, pd.DataFrame) or (
        hasattr(source, "__arrow_c_stream__") and hasattr(source, "schema")
    )


def _from_any_frame(source: Any) -> Table:
    if isinstance(source, pd.DataFrame):
        return from_frame(source)
    if not is_frame(source):
        kind = f"{type(source).__module__.split('.')[0]}.{type(source).__name__}"
        raise TypeError(f"expected a path, or a pandas, polars or Arrow table, but got a {kind}")
    dataset = pyarrow.dataset.dataset(pa.table(source))
    return _from_arrow(dataset, dataset.schema.names)


def _from_folder(folder: Path) -> Table:
    """Parquet files as Spark or Dask write them. Their order is that of the numbers in their names,
    so part-10 follows part-9."""
    try:
        names = pyarrow.dataset.dataset(folder, format="parquet").files
        names.sort(key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))
        options = {"format": "parquet", "partitioning": "hive", "partition_base_dir": str(folder)}
        schemas = [pyarrow.dataset.dataset(names, **options).schema]
        schemas += map(pyarrow.parquet.read_schema, names)
        schema = pa.unify_schemas(schemas, promote_options="permissive")
        dataset = pyarrow.dataset.dataset(names, schema, **options)
    except _DAMAGED as error:
        raise InputError(f"a folder must hold Parquet files, and only those: {error}") from None
    if not names:
        raise InputError(f"the log is empty: the folder {folder.name!r} has no files")
    return _from_arrow(dataset, schema.names)


def _from_arrow(dataset: Any, names: list[str]) -> Table:
    def read(picked: list[int], as_text: set[int], decimal: str | None, raw: Raw = ()) -> Cells:
        try:
            columns = dataset.to_table(columns=[names[at] for at in (*picked, *raw)])
        except _DAMAGED as error:
            raise InputError(f"the table cannot be read: {error}") from None
        frame = columns.select(range(len(picked))).to_pandas(ignore_metadata=True)
        frame = frame.set_axis(picked, axis=1).infer_objects()
        for at, cells in zip(raw, columns.columns[len(picked) :], strict=True):
            if pa.types.is_dictionary(cells.type):  # pandas cannot take records as categories.
                cells = cells.combine_chunks().dictionary_decode()
            frame[at] = cells.to_pandas(integer_object_nulls=True)  # Floats would round them.
        return Cells(frame.set_axis(frame.index + 1))

    return Table(names, read)
