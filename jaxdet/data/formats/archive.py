"""Datasets in zip files, which are extracted once into the cache."""

import hashlib
import shutil
import stat
import tempfile
import zipfile
import zlib
from pathlib import Path, PurePosixPath, PureWindowsPath

from jaxdet.core.errors import FileError
from jaxdet.io.files import get_cache_directory

MAX_MEMBER_COUNT = 2_000_000
MAX_EXTRACTED_BYTES = 200 << 30
MAX_EXPANSION = 200  # the ratio of extracted to compressed bytes, beyond `_SMALL_BYTES`
MAX_PATH_DEPTH = 32
_SMALL_BYTES = 256 << 20


def extract_archive(path: Path) -> Path:
    """Return the directory that holds the contents of `path`. It is keyed by their checksums."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = _list_members(archive, path)
            listing = [(str(name), info.CRC, info.file_size) for name, info in members.items()]
            digest = hashlib.sha256(repr(listing).encode()).hexdigest()[:24]
            directory = get_cache_directory("archives") / digest
            if not directory.exists():
                _extract_members(archive, members, directory, path)
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError) as error:
        raise FileError(path, f"cannot be extracted ({error}); download or zip it again") from None
    except OSError as error:
        raise FileError(path, f"cannot be extracted: {error.strerror or error}") from None
    return directory


def _list_members(archive: zipfile.ZipFile, path: Path) -> dict[PurePosixPath, zipfile.ZipInfo]:
    infos = archive.infolist()
    if len(infos) > MAX_MEMBER_COUNT:
        raise FileError(path, f"over the limit of {MAX_MEMBER_COUNT:,} files; extract it yourself")
    limit = min(MAX_EXTRACTED_BYTES, max(MAX_EXPANSION * path.stat().st_size, _SMALL_BYTES))
    if (size := sum(info.file_size for info in infos)) > limit:
        message = f"would expand to {size >> 20:,} MB, over its limit of {limit >> 20:,} MB"
        raise FileError(path, f"{message}; extract it yourself")
    members: dict[PurePosixPath, zipfile.ZipInfo] = {}
    for info in infos:
        text = info.filename.replace("\\", "/")
        name = PurePosixPath(text)
        if ".." in name.parts or PureWindowsPath(text).anchor or len(name.parts) > MAX_PATH_DEPTH:
            raise FileError(path, f"'{text[:200]}' lies outside the archive or too deep in it")
        if stat.S_ISLNK(info.external_attr >> 16):
            raise FileError(path, f"'{text[:200]}' is a symbolic link; zip the file itself")
        if info.flag_bits & 1:
            raise FileError(path, "is encrypted; extract it yourself")
        if not text.endswith("/") and members.setdefault(name, info).CRC != info.CRC:
            raise FileError(path, f"holds two different files called '{text[:200]}'")
    return members


def _extract_members(
    archive: zipfile.ZipFile,
    members: dict[PurePosixPath, zipfile.ZipInfo],
    directory: Path,
    path: Path,
) -> None:
    """Extract the archive.

    `zipfile` reads no more than a member's declared size, so the limits hold.
    """
    directory.parent.mkdir(parents=True, exist_ok=True)
    size = sum(info.file_size for info in members.values())
    if size > shutil.disk_usage(directory.parent).free:
        message = f"needs {size >> 20:,} MB in {directory.parent}; free some, or set XDG_CACHE_HOME"
        raise FileError(path, message)
    with tempfile.TemporaryDirectory(prefix=".", dir=directory.parent) as temporary:
        staging = Path(temporary, "contents")
        staging.mkdir()
        for name, info in members.items():
            (staging / name).parent.mkdir(parents=True, exist_ok=True)
            with archive.open(info) as source, (staging / name).open("wb") as target:
                shutil.copyfileobj(source, target)
        try:
            staging.rename(directory)
        except OSError:
            if not directory.exists():  # otherwise another process has just extracted it
                raise
