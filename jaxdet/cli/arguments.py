"""The kinds of argument that several commands take."""

import functools
import re
from collections.abc import Callable
from typing import Annotated, Any, Literal

import tyro

from jaxdet.api.zoo import register_model
from jaxdet.core.addresses import redact_address
from jaxdet.core.errors import JaxdetError
from jaxdet.core.letterbox import Size

Device = Literal["auto", "cpu", "gpu", "tpu"]
ModelPath = Annotated[str, tyro.conf.arg(metavar="MODEL")]
ModelCode = Annotated[str | None, tyro.conf.arg(name="model", metavar="FILE.py:FUNCTION")]
Pixels = Annotated[str | None, tyro.conf.arg(metavar="N|WxH")]
Assignments = Annotated[tyro.conf.UseAppendAction[list[str]], tyro.conf.arg(metavar="KEY=VALUE")]

# Keywords of the commands' functions that are not training settings, so `--set` refuses them.
_COMMAND_OPTIONS = (
    "config", "study", "out", "device", "skip_invalid", "backup", "tensorboard", "callbacks",
)  # fmt: skip


def hide_addresses(
    tokens: list[str], command: Callable[..., None]
) -> tuple[list[str], Callable[..., None]]:
    """Return `tokens` with addresses redacted, and `command` wrapped to restore its sources.

    The parser echoes the arguments that it rejects.
    """
    originals = {}
    redacted_tokens = []
    for index, token in enumerate(tokens):
        option, equals, value = token.partition("=") if token.startswith("-") else ("", "", token)
        if "://" in value and (redacted := redact_address(value)) != value:
            token = f"{option}{equals}{redacted}[{index}]"
            originals[token] = value
        redacted_tokens.append(token)

    @functools.wraps(command)
    def call_command(*arguments: Any, **options: Any) -> None:
        *others, sources = arguments
        command(*others, type(sources)(originals.get(token, token) for token in sources), **options)

    return redacted_tokens, call_command


def register_model_code(reference: str | None) -> None:
    if reference is not None:
        register_model(reference)


def parse_size(text: str | None) -> Size | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"(\d{1,9})(?:[xX×](\d{1,9}))?", text.strip())):
        raise JaxdetError(
            f"the image size must be like 640, or 640x384 (wide by high), not '{text}'"
        )
    return (int(match[1]), int(match[2])) if match[2] else int(match[1])


def parse_settings(options: dict[str, Any], assignments: list[str]) -> dict[str, Any]:
    settings = {key: value for key, value in options.items() if value is not None}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        key = "optimizer.name" if key == "optimizer" else key
        if not equals or key in _COMMAND_OPTIONS:
            raise JaxdetError(f"--set takes a setting's KEY=VALUE, not '{assignment}'")
        if key in settings:
            raise JaxdetError(f"'{key}' is given twice")
        settings[key] = value
    return settings
