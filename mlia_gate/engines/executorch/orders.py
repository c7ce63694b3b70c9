"""The dimension orders that kernels refuse.

A file does not name its release, so these are the cases that all from 0.5 to 1.7 refuse.
"""

from collections.abc import Sequence

from mlia_gate.data.graph import Graph, Operator, Tensor
from mlia_gate.formats.executorch import cortex_m

# The portable kernels that take only the default order.
_DEFAULT = (
    "_adaptive_avg_pool2d", "_native_batch_norm_legit_no_training", "addmm", "avg_pool2d", "bmm",
    "embedding", "expand_copy", "full_like", "index", "index_select", "mm", "native_group_norm",
    "native_layer_norm", "repeat", "squeeze_copy", "sum",
)  # fmt: skip
# Those that take channels last too, if all their tensors have it.
_ALIKE = (
    "_softmax", "abs", "add", "amax", "amin", "argmax", "argmin", "atan2", "bitwise_and", "cat",
    "ceil", "clamp", "constant_pad_nd", "cos", "cumsum", "div", "elu", "eq", "erf", "exp", "flip",
    "floor", "fmod", "ge", "gelu", "gt", "hardtanh", "isnan", "le", "leaky_relu", "log",
    "logical_and", "logical_not", "logical_or", "logical_xor", "lt", "maximum", "minimum", "mul",
    "ne", "neg", "permute_copy", "pow", "reciprocal", "relu", "remainder", "round", "rsqrt",
    "select_copy", "sigmoid", "sign", "sin", "slice_copy", "split_with_sizes_copy", "sqrt", "sub",
    "tanh", "upsample_bilinear2d", "upsample_nearest2d", "where",
)  # fmt: skip
# Those that take either order for each tensor.
_EITHER = ("_log_softmax", "convolution", "max_pool2d_with_indices", "mean", "var")
# Those that do not look at the order of their indices.
_WITH_INDICES = ("index", "max_pool2d_with_indices")
# Those that a Cortex-A's build may replace by a kernel that checks less.
_OPTIMIZED = (
    "add", "bmm", "div", "elu", "exp", "gelu", "le", "mm", "mul", "native_layer_norm", "sub", "sum",
    "where",
)  # fmt: skip


def fault(graph: Graph, operator: Operator, may_be_optimized: bool) -> str:
    """Return why a kernel refuses the orders of its tensors, or nothing."""
    inputs, outputs = graph.inputs_of(operator), graph.outputs_of(operator)
    ends = inputs[:1] + outputs[:1]
    if cortex_m.has_channels_second(operator):
        return _refusal([image for image in ends if not _suits_cmsis_nn(image)], "channels last")
    kernel = operator.kernel
    if not operator.type.startswith("aten::") or (may_be_optimized and kernel in _OPTIMIZED):
        return ""
    tensors = ends if kernel in _WITH_INDICES else inputs + outputs
    reordered = [tensor for tensor in tensors if tensor.order and tensor.elements]
    if kernel == "view_copy":
        return _refusal([tensor for tensor in outputs if tensor.order], "the default order")
    if kernel in _DEFAULT:
        return _refusal(reordered, "the default order")
    if kernel not in _ALIKE and kernel not in _EITHER:
        return ""
    if unusual := [tensor for tensor in reordered if not _is_channels_last(tensor)]:
        return _refusal(unusual, "the default order or channels last")
    if kernel in _ALIKE and any(tensor.elements and not tensor.order for tensor in tensors):
        return _refusal(reordered, "one order for all its tensors")
    return ""


def _refusal(tensors: Sequence[Tensor], taken: str) -> str:
    if not tensors:
        return ""
    shape, order = list(tensors[0].shape), _order(tensors[0])
    return f"is given a tensor {shape} in the dimension order {order}, and takes only {taken}"


def _order(tensor: Tensor) -> tuple[int, ...]:
    return tensor.order or tuple(range(len(tensor.shape)))


def _is_channels_last(tensor: Tensor) -> bool:
    return tensor.order in ((0, 2, 3, 1), (0, 2, 3, 4, 1))


def _suits_cmsis_nn(image: Tensor) -> bool:
    """Tell whether its channels lie last. The place of a dimension of size 1 does not matter."""
    flat = {axis for axis, size in enumerate(image.shape) if size == 1}
    order = [axis for axis in _order(image) if axis not in flat]
    return 1 in flat or order == [axis for axis in (0, 2, 3, 1) if axis not in flat]
