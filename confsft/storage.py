"""Local paths and storage URIs behind one set of calls."""

import errno
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import fsspec

_DRAFT = ".draft-"


def is_uri(location: str | Path) -> bool:
    return "://" in str(location)


def exists(location: str | Path) -> bool:
    filesystem, path = resolve(location)
    return bool(filesystem.exists(path))


def names(folder: str | Path) -> list[str]:
    """What a folder holds, leaving out drafts. A missing folder holds nothing."""
    filesystem, path = resolve(folder)
    try:
        entries = filesystem.ls(path, detail=False)
    except FileNotFoundError:
        return []
    found = (entry.rstrip("/").rpartition("/")[2] for entry in entries)
    return sorted(name for name in found if not name.startswith(_DRAFT))


def read_bytes(location: str | Path) -> bytes:
    filesystem, path = resolve(location)
    return bytes(filesystem.cat_file(path))


@contextmanager
def writing(location: str | Path) -> Iterator[IO[bytes]]:
    """Open a file that appears whole when the block ends, or not at all."""
    folder, _, name = str(location if is_uri(location) else Path(location).absolute()).rpartition(
        "/"
    )
    with publishing(folder or "/") as draft, (draft / name).open("wb") as file:
        yield file


def write_bytes(location: str | Path, data: bytes) -> None:
    with writing(location) as file:
        file.write(data)


@contextmanager
def publishing(folder: str | Path) -> Iterator[Path]:
    """Lend an empty local folder. When the block ends, its files appear whole in `folder`."""
    filesystem, target = resolve(folder)
    remote = is_uri(folder)
    draft = Path(tempfile.gettempdir() if remote else target) / f"{_DRAFT}{uuid.uuid4().hex}"
    draft.mkdir(parents=True)
    try:
        yield draft
        for file in [path for path in draft.rglob("*") if path.is_file()]:
            destination = f"{target}/{file.relative_to(draft)}"
            if remote:
                filesystem.put_file(str(file), destination)
            else:
                Path(destination).parent.mkdir(parents=True, exist_ok=True)
                file.replace(destination)
    except Exception as error:
        # torch and safetensors each report a full disk in words of their own.
        if shutil.disk_usage(draft).free < 2**16:
            raise OSError(errno.ENOSPC, "No space left on device", str(draft.parent)) from error
        raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)


@contextmanager
def fetched(folder: str | Path) -> Iterator[Path]:
    """The folder itself where it is local, or else a copy that lasts until the block ends."""
    if not is_uri(folder):
        yield Path(folder)
        return
    with tempfile.TemporaryDirectory(prefix="confsft-") as copy:
        filesystem, path = resolve(folder)
        filesystem.get(f"{path}/", f"{copy}/", recursive=True)
        yield Path(copy)


def remove(location: str | Path) -> None:
    filesystem, path = resolve(location)
    with suppress(FileNotFoundError):
        filesystem.rm(path, recursive=True)


def sweep(folder: str | Path) -> None:
    """Remove the drafts that killed writers left anywhere under a folder."""
    if not is_uri(folder):
        for draft in list(Path(folder).rglob(f"{_DRAFT}*")):
            shutil.rmtree(draft, ignore_errors=True)


def resolve(location: str | Path) -> tuple[fsspec.AbstractFileSystem, str]:
    filesystem, path = fsspec.url_to_fs(str(location))
    filesystem.invalidate_cache()  # Other processes write to the same folders.
    return filesystem, path
