"""Finding which channels must be removed together, by following them through a network's trace.

Every channel of every variable gets an ID. Each traced value carries the IDs of its last
axis, and an operation that pairs two channels ties their IDs. One that is not known here pins
the channels that it is given, so an unfamiliar block is left unpruned rather than broken.
"""

import itertools
import math
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jax.extend.core import Jaxpr, JaxprEqn, Literal, jaxprs_in_params
from jax.interpreters.partial_eval import dce_jaxpr
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from jaxdet.models.counting import COUNTED_IMAGES
from jaxdet.models.model import Model
from jaxdet.models.variable_trees import fold_batch_norm

Path = tuple[str, ...]

PINNED = 0
_ELEMENTWISE = {
    "add",
    "sub",
    "mul",
    "div",
    "max",
    "logistic",
    "stop_gradient",
    "convert_element_type",
}
_CALLS = {"jit", "custom_jvp_call"}


@dataclass(frozen=True)
class Layer:
    """A convolution's channels, each as the ID of its group: the channels that are tied to it.

    Attributes:
        inputs: None for a depthwise one, whose inputs are its outputs.
        cost: the multiply-adds for each pair of an input and an output; 0 if only training runs it.
    """

    inputs: np.ndarray | None
    outputs: np.ndarray
    cost: int


def find_coupling(model: Model) -> dict[Path, Layer]:
    """Return each convolution, in order of use. The group `PINNED` holds the channels that stay."""
    params = dict(sorted(flatten_dict(fold_batch_norm(model.variables)["params"]).items()))

    def run_model(tensors: list[Any], images: jax.Array) -> Any:
        variables = {"params": unflatten_dict(dict(zip(params, tensors, strict=True)))}
        outputs = model.spec.apply_inference(variables, images)
        return model.spec.decode(outputs), outputs

    jaxpr = jax.make_jaxpr(run_model)(list(params.values()), COUNTED_IMAGES).jaxpr
    deployed_flags = dce_jaxpr(jaxpr, [True] + [False] * (len(jaxpr.outvars) - 1))[1]
    tracer = _Tracer()
    input_values = [tracer.register_variable(path, tensor) for path, tensor in params.items()]
    for output in tracer.trace_jaxpr(jaxpr, [*input_values, None]):
        tracer.pin_channels(output)
    for kernel, is_deployed in zip(input_values, deployed_flags, strict=False):
        if isinstance(kernel, _Kernel) and not is_deployed:
            kernel.costs[:] = [0]
            tracer.pin_channels(kernel.outputs)
        elif (
            isinstance(kernel, _Kernel) and len(kernel.costs) != 1
        ):  # shared, or not convolved with
            tracer.pin_channels(kernel)
    group_ids = tracer.compute_groups()
    return {
        k.layer: Layer(
            None if k.depthwise else group_ids[k.inputs], group_ids[k.outputs], sum(k.costs)
        )
        for k in tracer.convolved
    }


@dataclass
class _Kernel:
    layer: Path
    inputs: np.ndarray
    outputs: np.ndarray
    costs: list[int]  # one for each use
    depthwise: bool = False


Value = np.ndarray | _Kernel | None  # the IDs of a last axis; None if they are not traced


class _Tracer:
    def __init__(self) -> None:
        self.convolved: list[_Kernel] = []
        self._count = PINNED + 1
        self._coupled_pairs = [np.zeros((2, 1), int)]

    def register_variable(self, path: Path, tensor: np.ndarray) -> Value:
        if path[-1] == "kernel":
            return _Kernel(
                path[:-1],
                self._allocate_ids(tensor.shape[2]),
                self._allocate_ids(tensor.shape[3]),
                [],
            )
        return self._allocate_ids(len(tensor)) if path[-1] == "bias" else None

    def pin_channels(self, value: Value) -> None:
        for ids in [value.inputs, value.outputs] if isinstance(value, _Kernel) else [value]:
            self._tie_channels(ids, None)

    def compute_groups(self) -> np.ndarray:
        """Return each ID's group. SciPy counts from the first node, so `PINNED` keeps its value."""
        coupled_pairs = np.concatenate(self._coupled_pairs, axis=1)
        graph = coo_array(
            (np.ones(coupled_pairs.shape[1]), coupled_pairs), (self._count, self._count)
        )
        return connected_components(graph, directed=False)[1]

    def trace_jaxpr(self, jaxpr: Jaxpr, input_values: list[Value]) -> list[Value]:
        values_by_variable = dict(zip(jaxpr.invars, input_values, strict=True))

        def read_values(variables: Any) -> list[Value]:
            return [
                None if isinstance(v, Literal) else values_by_variable.get(v) for v in variables
            ]

        for equation in jaxpr.eqns:
            values = read_values(equation.invars)
            results = self._trace_equation(equation, values)
            if results is None:
                for value in values:
                    self.pin_channels(value)
            else:
                values_by_variable |= zip(equation.outvars, results, strict=True)
        return read_values(jaxpr.outvars)

    def _trace_equation(self, equation: JaxprEqn, values: list[Any]) -> list[Value] | None:
        """Return the results' IDs, or None if the operation may mix channels in an unknown way."""
        name = equation.primitive.name
        settings = equation.params
        shapes = [variable.aval.shape for variable in equation.invars]  # type: ignore[attr-defined]
        result = equation.outvars[0].aval.shape  # type: ignore[attr-defined]
        if name in _CALLS:
            return self.trace_jaxpr(next(jaxprs_in_params(settings)), values)
        if name == "conv_general_dilated" and isinstance(kernel := values[1], _Kernel):
            self.convolved.append(kernel)
            kernel.depthwise = settings["feature_group_count"] > 1
            kernel.costs.append(math.prod(result[:3]) * math.prod(shapes[1][:2]))
            self._tie_channels(values[0], kernel.outputs if kernel.depthwise else kernel.inputs)
            return [kernel.outputs]
        if not result or not values or any(isinstance(value, _Kernel) for value in values):
            return None
        last = len(shapes[0]) - 1
        if name in _ELEMENTWISE:
            first, *others = (
                v for v, s in zip(values, shapes, strict=True) if s[-1:] == result[-1:]
            )
            for other in others:
                self._tie_channels(first, other)
            return [first]
        if name == "concatenate" and settings["dimension"] == last:
            pairs = zip(values, shapes, strict=True)
            return [np.concatenate([np.full(s[-1], PINNED) if v is None else v for v, s in pairs])]
        if name == "split" and settings["axis"] == last and values[0] is not None:
            return list(np.split(values[0], list(itertools.accumulate(settings["sizes"]))[:-1]))
        keeps_channels = {
            "broadcast_in_dim": lambda: settings["broadcast_dimensions"][-1] == len(result) - 1,
            "reduce_sum": lambda: last not in settings["axes"],
            "reduce_window_max": lambda: settings["window_dimensions"][-1] == 1,
            "reshape": lambda: settings["dimensions"] is None,
            "slice": lambda: True,
        }
        if name in keeps_channels and shapes[0][-1:] == result[-1:] and keeps_channels[name]():
            return [values[0]]
        return None

    def _allocate_ids(self, count: int) -> np.ndarray:
        self._count += count
        return np.arange(self._count - count, self._count)

    def _tie_channels(self, first: np.ndarray | None, second: np.ndarray | None) -> None:
        """Tie channels pairwise. Those paired with untraced channels are pinned."""
        pair = (PINNED if ids is None else ids for ids in (first, second))
        self._coupled_pairs.append(np.reshape(np.broadcast_arrays(*pair), (2, -1)))
