"""A checkpoint as one .npy file for each array, beside a small record that lists them.

The files can go to any store one by one, so the checkpoint never has to lie on the local disk.
"""

import io
import os
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import msgspec

from elmjax.core import UsageError

if TYPE_CHECKING:
    import numpy as np

RECORD = "arrays.json"
AT_ONCE = 8  # Files on their way at one time.
Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class ArrayFile:
    name: str  # In the record's folder.
    crc32: int


Record = dict[str, ArrayFile]  # By the array's path in the tree of the state.


def read_record(folder: Path) -> Record:
    try:
        return msgspec.json.decode((folder / RECORD).read_bytes(), type=Record)
    except msgspec.DecodeError as error:
        raise UsageError(f"{folder / RECORD} is damaged: {error}") from None


def absent_files(folder: Path) -> list[Path]:
    """Those that the folder's record lists, if it has one, and that are not in the folder."""
    listed = read_record(folder).values() if (folder / RECORD).exists() else ()
    return [folder / file.name for file in listed if not (folder / file.name).exists()]


def write_arrays(
    arrays: Iterable[tuple[str, "np.ndarray"]], put: Callable[[str, bytes], None]
) -> Record:
    """The names are new each time, so a second save of one step cannot overwrite the first."""
    import numpy as np

    token = os.urandom(4).hex()

    def write(item: tuple[int, tuple[str, np.ndarray]]) -> tuple[str, ArrayFile]:
        number, (key, array) = item
        np.save(buffer := io.BytesIO(), array, allow_pickle=False)
        put(name := f"{token}-{number}.npy", content := buffer.getvalue())
        return key, ArrayFile(name, zlib.crc32(content))

    return dict(_in_threads(write, enumerate(arrays)))


def read_arrays(files: Iterable[ArrayFile], get: Callable[[str], bytes]) -> Iterator["np.ndarray"]:
    """Raises ValueError for a file that has changed since it was written."""
    import numpy as np

    def read(file: ArrayFile) -> np.ndarray:
        if zlib.crc32(content := get(file.name)) != file.crc32:
            raise ValueError(f"{file.name} is damaged")
        return np.load(io.BytesIO(content), allow_pickle=False)

    return _in_threads(read, files)


def _in_threads(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """As `Executor.map`, which would take every item at once and hold every result."""
    pending = deque[Future[Result]]()
    with ThreadPoolExecutor(AT_ONCE) as pool:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) == AT_ONCE:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
