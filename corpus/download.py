"""Downloading parts of GitHub repositories."""

import subprocess
import tarfile
import tempfile
from collections.abc import Sequence
from pathlib import Path


def download_archives(archives: Sequence[Sequence[str]], directory: Path) -> None:
    """Extract each `(repository, commit, *paths)` into `directory`, unless that exists."""
    if directory.exists():
        return
    with tempfile.TemporaryDirectory(dir=directory.parent) as temporary:
        for index, (repository, *revision_and_paths) in enumerate(archives):
            clone = Path(temporary, f"{index}.git")
            archive = Path(temporary, f"{index}.tar")
            url = f"https://github.com/{repository}"
            subprocess.run(["git", "clone", "--quiet", "--bare", url, clone], check=True)
            command = ["git", "-C", clone, "archive", "-o", archive.absolute()]
            subprocess.run([*command, *revision_and_paths], check=True)
            with tarfile.open(archive) as file:
                file.extractall(Path(temporary, "files"), filter="data")
        Path(temporary, "files").rename(directory)
