"""Log messages. They go to standard error, so that standard output holds only results."""

import logging
import re

from rich.console import Console

from jaxdet.core.addresses import redact_addresses

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")

console = Console(stderr=True, markup=False, emoji=False, highlight=False)


def escape_control_characters(text: str) -> str:
    """Return `text` with its control characters escaped, so that it is safe for a terminal."""
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


class _ConsoleHandler(logging.Handler):
    """Prints through `console`, which keeps messages clear of a progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        console.print(self.format(record), soft_wrap=True)


def _sanitize_record(record: logging.LogRecord) -> bool:
    record.msg = escape_control_characters(redact_addresses(record.getMessage()))
    record.args = ()
    return True


# The filter is on the logger, so that a handler that the user adds gets no secrets either.
logger = logging.getLogger("jaxdet")
logger.addFilter(_sanitize_record)
logger.addHandler(_ConsoleHandler())
logger.setLevel(logger.level or logging.INFO)
logger.propagate = False
