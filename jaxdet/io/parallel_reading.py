"""Reading many images, when some may be unusable."""

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from jaxdet.core.console import logger
from jaxdet.core.errors import FileError, JaxdetError, format_bullets
from jaxdet.core.threads import map_ahead
from jaxdet.io.image_io import Rgb, count_pixels, read_image

Result = TypeVar("Result")

MAX_DECODED_PIXELS = 150_000_000


class _PixelBudget:
    """Admits images of up to `MAX_DECODED_PIXELS` in total, or one larger image."""

    def __init__(self) -> None:
        self._condition = threading.Condition()
        self._reserved = 0

    @contextlib.contextmanager
    def reserve(self, pixel_count: int) -> Iterator[None]:
        with self._condition:
            max_reserved = max(MAX_DECODED_PIXELS - pixel_count, 0)
            self._condition.wait_for(lambda: self._reserved <= max_reserved)
            self._reserved += pixel_count
        try:
            yield
        finally:
            with self._condition:
                self._reserved -= pixel_count
                self._condition.notify_all()


def read_images(
    paths: Iterable[Path], transform: Callable[[Path, Rgb], Result], errors: list[FileError]
) -> Iterator[Result]:
    """Yield `transform(path, rgb)` in order, computed in threads. Failures go to `errors`.

    An image counts against `MAX_DECODED_PIXELS` until `transform` returns.
    """
    budget = _PixelBudget()

    def read_one_image(path: Path) -> Result | FileError:
        with contextlib.ExitStack() as stack:
            try:
                rgb = read_image(path, lambda count: stack.enter_context(budget.reserve(count)))
                return transform(path, rgb)
            except FileError as error:
                return error

    for result in map_ahead(read_one_image, paths):
        if isinstance(result, FileError):
            errors.append(result)
        else:
            yield result


def split_by_memory(paths: Iterable[Path]) -> Iterator[list[Path]]:
    """Yield consecutive groups of at most `MAX_DECODED_PIXELS`, or of one larger image.

    A caller that keeps decoded images bounds its memory by finishing each group before the next.
    """
    group: list[Path] = []
    group_pixels = 0
    for path in paths:
        pixels = count_pixels(path)
        if group and group_pixels + pixels > MAX_DECODED_PIXELS:
            yield group
            group = []
            group_pixels = 0
        group.append(path)
        group_pixels += pixels
    if group:
        yield group


def report_errors(location: str, errors: Sequence[FileError], skip_invalid: bool) -> None:
    """Raise one error that lists `errors` or, with `skip_invalid`, only list them."""
    if errors and not skip_invalid:
        raise JaxdetError(
            f"invalid files in {location}:{format_bullets(errors)}\n"
            "Mend them, or pass --skip-invalid to go on without those images."
        )
    if errors:
        bullets = format_bullets(errors, len(errors))
        logger.warning(f"Skipped as invalid in {location}: {len(errors):,}{bullets}")
