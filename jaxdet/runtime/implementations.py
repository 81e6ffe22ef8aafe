"""The selection of each array operation's implementation. It is not in JAX's cache keys."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

_selection: ContextVar[tuple[str | None, bool]] = ContextVar("selection", default=(None, True))


@contextlib.contextmanager
def select_implementations(platform: str, custom_gradients: bool = True) -> Iterator[None]:
    """Trace the implementations for `platform`. Use it inside the function that is jitted.

    Args:
        platform: a JAX platform, or "onnx".
        custom_gradients: use `jax.custom_vjp` rules, which are faster but exclude `jax.jvp`,
            except of a gradient.
    """
    token = _selection.set((platform, custom_gradients))
    try:
        yield
    finally:
        _selection.reset(token)


def get_platform() -> str | None:
    """Return the platform of the enclosing `select_implementations`, if there is one."""
    return _selection.get()[0]


def uses_custom_gradients() -> bool:
    return _selection.get()[1]
