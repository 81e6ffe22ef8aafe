"""Deployment targets, and the operators that each supports."""

from dataclasses import dataclass

import onnx

from jaxdet.core.errors import JaxdetError

OPSET = 13  # the first Nano's highest. Later ones add nothing that these networks need
IR_VERSION = 7

# Operators that TensorRT has imported since 8.2. It lacks GridSample, DeformConv, DFT, Gelu and
# the normalizations, so those are composed from these.
_TENSORRT = frozenset(
    """
    Add And ArgMax Cast Clip Concat Constant ConstantOfShape Conv DequantizeLinear Div Equal Erf
    Exp Expand Flatten Floor Gather GatherElements GatherND
    Greater GreaterOrEqual Identity Less LessOrEqual
    MatMul Max MaxPool Mean Min Mul Neg Not Or Pad Pow QuantizeLinear Range Reciprocal ReduceMax
    ReduceMean ReduceSum ReduceSumSquare Relu Reshape Resize Shape Sigmoid Slice Softmax Split Sqrt
    Squeeze Sub Sum Tile Transpose Unsqueeze Where
    Abs AveragePool BatchNormalization ConvTranspose Elu Gemm GlobalAveragePool HardSigmoid
    LeakyRelu Log Softplus Tanh
    """.split()  # noqa: SIM905
)


@dataclass(frozen=True)
class Target:
    """A platform that runs exported models.

    `tensorrt` is the version that it has, or None for onnxruntime's own providers.
    """

    name: str
    highest_opset: int
    tensorrt: str | None

    def check_graph(self, graph: onnx.ModelProto) -> None:
        onnx.checker.check_model(graph, full_check=True)
        opset = max(imported.version for imported in graph.opset_import)
        operators = {f"{node.domain}.{node.op_type}".lstrip(".") for node in graph.graph.node}
        unsupported = sorted(operators - _TENSORRT) if self.tensorrt else []
        if unsupported or opset > self.highest_opset:
            raise JaxdetError(f"{self.name} lacks {', '.join(unsupported) or f'opset {opset}'}")


TARGETS = {
    target.name: target
    for target in (
        Target("onnxruntime", 21, None),
        Target("jetpack4", 13, "8.2"),
        Target("jetpack5", 17, "8.5"),
        Target("jetpack6", 20, "10.3"),
        Target("jetpack7", 20, "10.13"),
    )
}
