"""One sentence on why an op's backward needs the tensor that it saved."""

from __future__ import annotations

from ...facts import FUNCTION_SLOT, HOOK_SLOT, OUTSIDE_SLOT, Saved
from ...findings.wording import op_name

EARLIER_ROUND = "This backward goes through a graph from before the write, which has run already."
FORWARD_ANEW = "Run the whole forward pass anew in each round, and detach any state that is kept."
_PRODUCTS = "mul matmul mm bmm mv dot addmm baddbmm einsum outer rmul rmatmul"
_BY_OP = {
    _PRODUCTS: "In a product, each factor's gradient is computed from the other factor.",
    "div truediv rdiv": "A quotient's gradients are computed from its numerator and denominator.",
    "relu threshold leaky_relu": "{op} uses these values to see where a gradient may pass.",
}
_BY_SLOT = {
    "weight": "{op} needs its weight to pass the gradient back to its input.",
    "target": "{op} needs the labels to compute its gradient.",
    "indices": "{op} needs the indices to send each gradient back to the right element.",
    "index": "{op} needs the indices to send each gradient back to the right element.",
    "mask": "{op} needs the mask to know which elements get a gradient.",
    "condition": "{op} needs the condition to know which elements get a gradient.",
    "running_mean": "{op} keeps its running statistics for backward.",
    "running_var": "{op} keeps its running statistics for backward.",
    HOOK_SLOT: "A hook runs in backward, and reads what the tensor holds by then.",
    FUNCTION_SLOT: "A custom `backward` reads what the tensor holds by then.",
    OUTSIDE_SLOT: "A hook or a custom `backward` reads what the tensor holds by then.",
    "tensors": "{op} gave it to `save_for_backward`, to read in its backward.",
}
_LAYERS = ("linear", "conv1d", "conv2d", "conv3d", "convolution")
_RECURRENT = "rnn_tanh rnn_relu gru lstm rnn_tanh_cell rnn_relu_cell gru_cell lstm_cell".split()


def why_needed(saved: Saved) -> str:
    name, op = saved.op.strip("_"), op_name(saved.op)
    if not saved.op:
        return "An op saved it, to compute its gradient from it."
    if saved.slot.startswith("ctx."):
        return f"{op} kept it as `{saved.slot}`, and its backward reads it."
    if saved.slot in _BY_SLOT:
        return _BY_SLOT[saved.slot].format(op=op)
    is_matrix = saved.slot.startswith(("mat2", "weight"))
    if name in _RECURRENT and is_matrix:
        return _BY_SLOT["weight"].format(op=op)
    if name in _LAYERS:
        if is_matrix or saved.slot == "other":
            return _BY_SLOT["weight"].format(op=op)
        return f"{op} needs its input to compute the gradient of its weight."
    for ops, sentence in _BY_OP.items():
        if name in ops.split():
            return sentence.format(op=op)
    return f"{op} computes its gradient from its {'own result' if saved.is_result else 'input'}."
