"""Copies of a run directory on a drive that may drop writes, such as Colab's."""

import shutil
import tempfile
import zipfile
import zlib
from pathlib import Path

from jaxdet.core.console import logger
from jaxdet.core.errors import FileError


def write_backup(run: Path, step: int, backup: Path) -> None:
    """Write one zip file, which has a checksum of each entry, and keep the previous one."""
    older_checkpoints = {path for path in (run / "checkpoints").glob("*") if path.name != str(step)}
    files = [
        p for p in run.rglob("[!.]*") if p.is_file() and older_checkpoints.isdisjoint(p.parents)
    ]
    run_digest = (
        f"{zlib.crc32((run / 'inputs.json').read_bytes()):08x}"  # no other run's are deleted
    )
    target = backup / f"run-{step:09}-{run_digest}.zip"
    try:
        backup.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=run, prefix=".", suffix=".partial") as temporary_file:
            with zipfile.ZipFile(temporary_file, "w", strict_timestamps=False) as archive:
                for file in files:
                    archive.write(file, file.relative_to(run))
            temporary_file.flush()
            shutil.copyfile(temporary_file.name, target)
        earlier_paths = sorted(x for x in backup.glob(f"run-*-{run_digest}.zip") if x < target)
        for earlier_path in earlier_paths[:-1]:
            earlier_path.unlink()
    except OSError as error:
        logger.warning(f"Step {step:,} was not copied to {backup}: {error.strerror}")


def restore_backup(backup: Path, run: Path) -> None:
    """Extract the newest intact backup, if there is one."""
    archives = sorted(backup.glob("run-[0-9]*.zip"), reverse=True)
    for archive_path in archives:
        try:
            with zipfile.ZipFile(archive_path) as archive:
                if archive.testzip() is None:
                    archive.extractall(run)
                    logger.info(f"Brought the run back from {archive_path}.")
                    return
        except (zipfile.BadZipFile, EOFError):
            pass
        logger.warning(f"{archive_path} is damaged.")
    if archives:
        raise FileError(backup, "no backup of the run is intact; delete them to start again")
