"""The processes that share a job."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from jaxdet.core.errors import JaxdetError


@dataclass(frozen=True)
class ProcessGroup:
    """Every process must make the same calls in the same order.

    Attributes:
        gather: takes this process's bytes, and returns every process's.
    """

    rank: int = 0
    size: int = 1
    gather: Callable[[bytes], list[bytes]] = lambda local_values: [local_values]

    def run_on_process_0(self, function: Callable[[], Any]) -> Any:
        """Run `function` on process 0.

        Every process gets its JSON-serializable result, or its error.
        """
        if self.size == 1:
            return function()
        try:
            outcome = {"result": function()} if self.rank == 0 else {}
        except (JaxdetError, OSError) as error:
            outcome = {"error": str(error)}
        outcome = json.loads(self.gather(json.dumps(outcome).encode())[0])
        if "error" in outcome:
            raise JaxdetError(outcome["error"])
        return outcome["result"]

    def reduce_max(self, *local_values: int) -> list[int]:
        """Return the maximum over processes of each value, which must be from 0 to 255."""
        return [max(values) for values in zip(*self.gather(bytes(local_values)), strict=True)]


SINGLE_PROCESS = ProcessGroup()
