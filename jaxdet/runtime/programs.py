"""Functions compiled ahead of time, in background threads, for arguments of fixed shapes."""

import functools
from collections import OrderedDict
from collections.abc import Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
from jax.sharding import NamedSharding

from jaxdet.runtime.devices import jit_for_device
from jaxdet.runtime.export_cache import get_exported

MAX_CACHED_PROGRAMS = 24

_compiled_programs: OrderedDict[Hashable, Future[Any]] = OrderedDict()


class Program:
    """Construction traces `function`, or loads an earlier trace, and starts its compilation.

    Equal programs in one process share one executable.

    Args:
        function: its bound arguments are static, and must be hashable.
        arguments: trees of device arrays with the shapes and shardings of every call.
        result: any tree with the structure of the function's result, which a cached trace lacks.
        sharding: of every result.
        donate: whether the program may overwrite its first argument.
    """

    def __init__(
        self,
        function: functools.partial[Any],
        *,
        arguments: tuple[Any, ...],
        result: Any,
        sharding: NamedSharding,
        donate: bool = False,
    ) -> None:
        leaves = jax.tree.leaves(arguments)
        self._argument_structure: Any = jax.tree.structure(arguments)
        self._function = function
        self._result_structure: Any = jax.tree.structure(result)
        self._sharding = sharding
        self._donated_count = len(jax.tree.leaves(arguments[0])) if donate else 0
        self.input_specs = tuple(
            jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=leaf.sharding) for leaf in leaves
        )
        signature = (self._argument_structure, self.input_specs, sharding, donate)
        key = (function.func, function.args, signature)
        future = _compiled_programs.pop(key, None)
        if future is None or (future.done() and future.exception()):
            future = self._start_compilation(signature)
        self._future = _compiled_programs[key] = future
        if len(_compiled_programs) > MAX_CACHED_PROGRAMS:
            _compiled_programs.popitem(last=False)

    def __call__(self, *arguments: Any) -> Any:
        results = self.wait_for_executable()(*jax.tree.leaves(arguments))
        return self._result_structure.unflatten(results)

    def wait_for_executable(self) -> Any:
        return self._future.result()

    def export(self, platform: str) -> jax.export.Exported:
        """Trace the function and lower it for `platform`, which need not be present."""
        jitted = jax.jit(self._call_with_leaves, out_shardings=self._sharding)
        return jax.export.export(jitted, platforms=[platform])(*self.input_specs)

    def _call_with_leaves(self, *leaves: Any) -> list[Any]:
        return jax.tree.leaves(self._function(*self._argument_structure.unflatten(leaves)))

    def _start_compilation(self, signature: Any) -> Future[Any]:
        device = self._sharding.mesh.devices.flat[0]
        with jax.default_device(self._sharding.mesh.local_devices[0]):
            platform = jax.export.default_export_platform()
        dependencies = (self._function, signature, platform)
        exported = get_exported(dependencies, functools.partial(self.export, platform))

        def run_program(*leaves: Any) -> list[Any]:
            return exported.call(*leaves) if exported else self._call_with_leaves(*leaves)

        run_program.__name__ = self._function.func.__name__  # profiles and logs show it
        jitted = jit_for_device(
            device,
            run_program,
            out_shardings=self._sharding,
            donate_argnums=range(self._donated_count),
        )
        executor = ThreadPoolExecutor(1, "jaxdet-compile")
        future = executor.submit(jitted.lower(*self.input_specs).compile)
        executor.shutdown(wait=False)
        return future
