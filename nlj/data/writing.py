"""A frame → a file."""

from pathlib import Path

import pandas as pd

from nlj.errors import InputError, require_extra
from nlj.output_files import replacing
from nlj.values import guarded

_SEPARATORS = {".csv": ",", ".tsv": "\t"}


def write_table(frame: pd.DataFrame, path: Path) -> None:
    if (suffix := path.suffix.lower()) not in (*_SEPARATORS, ".parquet"):
        raise InputError(f"cannot write {path}: its name must end in .csv, .tsv or .parquet")
    with replacing(path) as temporary:
        if suffix == ".parquet":
            require_extra("pyarrow", "parquet")
            frame.to_parquet(temporary, index=False)
            return
        texts = {
            name: cells.astype("category").map(guarded, "ignore")
            for name, cells in frame.items()
            if cells.dtype.kind not in "biuf"
        }
        frame.assign(**texts).rename(columns=guarded).to_csv(temporary, sep=_SEPARATORS[suffix], index=False)
