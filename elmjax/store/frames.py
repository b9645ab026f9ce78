"""Data frames, for those who have pandas."""

from collections.abc import Mapping, Sequence
from typing import Any

from elmjax.core import UsageError


def data_frame(rows: Sequence[Mapping[str, Any]], index: str) -> Any:
    try:
        import pandas
    except ImportError:
        raise UsageError("a data frame needs pandas: pip install 'elmjax[notebooks]'") from None
    return pandas.DataFrame(rows, columns=None if rows else [index]).set_index(index)
