"""Finding a data set's files: in the user's folder, or in the download cache."""

import contextlib
import os
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import pooch


class DataError(Exception):
    """Data is missing or unusable. The message names the file, and says what to do."""


class Source(NamedTuple):
    """A data set's canonical files, each with its checksum where one is known."""

    name: str
    url: str
    checksums: Mapping[str, str | None]


def cache_folder() -> Path:
    return Path(os.environ.get("STAM_CACHE_DIR") or pooch.os_cache("stam"))


def find(folder: Path, *names: str) -> Path | None:
    """The first of these relative paths that exists in the folder, in any letter case."""
    for name in names:
        for match in folder.glob("".join(f"[{c.lower()}{c.upper()}]" if c.isalpha() else c for c in name)):
            return match
    return None


def locate(source: Source, name: str, data_dir: Path | None, alternative: str = "") -> Path:
    """One canonical file. It is downloaded only if there is no `data_dir`.

    A user's copy is not held to the checksum, since mirrors recompress files; its reader checks its content.
    """
    url = source.url + name
    if data_dir is not None:
        if path := find(data_dir, f"{source.name}/{name}", f"{source.name}/{name.removesuffix('.gz')}"):
            return path
        # MNIST and Fashion-MNIST share their file names, so only a set of one file may lie outside its folder.
        if len(source.checksums) == 1 and (path := find(data_dir, name)):
            return path
        raise DataError(f"{name} is missing. Get it from {url} and put it in {data_dir / source.name}{alternative}.")
    try:
        folder = cache_folder() / source.name
        return Path(pooch.retrieve(url, source.checksums[name], name, folder, progressbar=True))
    except (OSError, ValueError) as error:  # pooch raises ValueError for a wrong checksum
        cause = "its checksum is wrong" if not isinstance(error, OSError) else type(error).__name__
        raise DataError(
            f"{name} could not be downloaded from {url} ({cause}). "
            f"Pass --data-dir DIR, and put it in DIR/{source.name}{alternative}."
        ) from None


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever goes wrong while a file is parsed or checked into an error that names it."""
    try:
        yield
    except (
        OSError,
        EOFError,
        ValueError,
        KeyError,
        zlib.error,
        zipfile.BadZipFile,
        tarfile.TarError,
    ) as error:
        raise DataError(f"{path} is truncated or is not the expected file: {error}. Replace it.") from None
