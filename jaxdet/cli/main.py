"""The entry point: choosing a command, and turning failures into exit statuses."""

import gc
import os
import sys
import warnings
from collections.abc import Sequence

import tyro
from PIL.Image import DecompressionBombWarning

from jaxdet.api.common import FULL_INSTALL_ADVICE
from jaxdet.cli.arguments import hide_addresses
from jaxdet.cli.commands import COMMANDS, GROUPS
from jaxdet.core.console import logger
from jaxdet.core.errors import JaxdetError

USER_ERROR = 2
INTERRUPTED = 130
PIPE_CLOSED = 141
_OBJECTS_BETWEEN_COLLECTIONS = 30_000
# jaxdet-runtime leaves these out, and the commands that it is meant for need none of them.
_OPTIONAL_PACKAGES = ("array_record", "matplotlib", "tensorflow_datasets")
_COMMANDS_WITH_CAMERAS = ("predict", "monitor")
_DESCRIPTION = "Train, evaluate and run detectors of personal protective equipment."


def run_program(arguments: Sequence[str] | None = None) -> int:
    """Run `main` with process-wide settings that suit a dedicated process."""
    # Importing and tracing create a million long-lived objects, which Python's collector would go
    # through again and again, and once more on leaving.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    # jaxdet enforces a limit of its own on an image's pixels.
    warnings.simplefilter("ignore", DecompressionBombWarning)
    status = main(arguments)
    gc.freeze()
    return status


def main(arguments: Sequence[str] | None = None) -> int:
    tokens = list(sys.argv[1:] if arguments is None else arguments)
    group = tokens.pop(0) if tokens and tokens[0] in GROUPS else ""
    commands = GROUPS.get(group, COMMANDS)
    if tokens and tokens[0] in _COMMANDS_WITH_CAMERAS:
        tokens, command = hide_addresses(tokens, COMMANDS[tokens[0]])
        commands = commands | {tokens[0]: command}
    if tokens and tokens[0] in commands:  # tyro would also inspect every other command
        commands = {tokens[0]: commands[tokens[0]]}
    try:
        tyro.extras.subcommand_cli_from_dict(
            commands,
            prog=f"jaxdet {group}".strip(),
            description=COMMANDS[group].__doc__ if group else _DESCRIPTION,
            args=tokens,
            config=(tyro.conf.FlagCreatePairsOff, tyro.conf.DisallowNone),
        )
        sys.stdout.flush()
    except BrokenPipeError:  # as in `jaxdet predict ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return PIPE_CLOSED
    except (JaxdetError, OSError) as error:
        logger.error(f"error: {error}")
        return USER_ERROR
    except ModuleNotFoundError as error:
        package = str(error.name).partition(".")[0]
        if package not in _OPTIONAL_PACKAGES:
            raise
        logger.error(f"error: this needs {package}, which is not installed. {FULL_INSTALL_ADVICE}")
        return USER_ERROR
    except KeyboardInterrupt:
        return INTERRUPTED
    return 0
