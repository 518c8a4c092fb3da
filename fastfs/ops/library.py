"""Registration of the `torch.ops.fastfs` operators, and their way into autograd.

PyTorch's dispatcher costs a Python operator more than a small kernel takes. So a call goes through
it only when something could tell: a compiler, a mode, the profiler, or an unusual tensor.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import or_
from types import ModuleType, NoneType
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet
from torch.autograd import forward_ad, profiler

from fastfs.ops import flops
from fastfs.ops.tensors import cast, check_device

_LIBRARY = torch.library.Library("fastfs", "DEF")
_PLAIN_TYPES = {Tensor, torch.nn.Parameter}
_SETTINGS = {int, bool, float, str, NoneType, tuple}
_thread_keys, _keys_of = torch._C._dispatch_tls_local_include_set, torch._C._dispatch_keys
_PLAIN_KEYS = ("CPU", "CUDA", "AutogradCPU", "AutogradCUDA", "AutocastCPU", "AutocastCUDA")
_OTHER_KEYS = ~reduce(
    or_,
    (
        DispatchKeySet(getattr(DispatchKey, name)).raw_repr()
        for name in (*_PLAIN_KEYS, "ADInplaceOrView", "BackendSelect")
    ),
)


def define(
    schema: str,
    run: Callable[..., Any],
    fake: Callable[..., Any],
    *,
    setup_context: Callable[..., None] | None = None,
    backward: Callable[..., Any] | None = None,
) -> Callable[..., Any]:
    """Register an operator for every device, and give the function that calls it.

    `fake` gives its outputs' shapes to compilers. Pass the function every argument, by position
    and in the schema's own type, since it may hand them straight to `run`.
    """
    name = _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    checked = run if backward is None else _refusing_tangents(run)
    _LIBRARY.impl(name, checked, "CompositeExplicitAutograd")
    torch.library.register_fake(f"fastfs::{name}", fake, lib=_LIBRARY)
    if backward is not None:
        torch.library.register_autograd(
            f"fastfs::{name}", backward, setup_context=setup_context, lib=_LIBRARY
        )
    flops.declare(name)
    operator = getattr(torch.ops.fastfs, name).default

    def forward(ctx: Any, *arguments: Any) -> Any:
        output = run(*arguments)
        if setup_context is not None:
            setup_context(ctx, arguments, output)
        return output

    record = operator if backward is None else _recording(name, forward, backward)

    def call(*arguments: Any) -> Any:
        if not _unobserved(arguments):
            return operator(*arguments)
        if torch.is_grad_enabled() and torch._C._any_requires_grad(*arguments):
            return record(*arguments)
        return run(*arguments)

    return call


def define_differentiable(
    signature: str,
    reference: ModuleType,
    kernel: Callable[..., ModuleType],
    *,
    learned: int,
    saved: int,
) -> Callable[..., Tensor]:
    """Register an operator and its backward pass, and give the function that calls it.

    The `signature`'s tensors come first, and the first `learned` of those have gradients.
    `kernel(*inputs)` picks the module to run, which like `reference` has these two functions:

    - `forward(*inputs, save)` gives the result and `saved` more tensors. Without `save` those
      have no rows, and may be left out.
    - `backward(grad, *inputs, *saved, needs)` gives a gradient or None for each of `needs`.

    `reference` also has `empty_outputs(*inputs, save)`, and `compute(*inputs)`, which gives the
    result in a form that is differentiable to any order.
    """
    name, parameters = signature.removesuffix(")").split("(")
    tensors = parameters.count("Tensor")

    def forward(*given: Any) -> tuple[Tensor, ...]:
        check_device(*given[:tensors])
        return kernel(*given).forward(*given)

    def every_output(*given: Any) -> tuple[Tensor, ...]:
        found = forward(*given)
        return found if len(found) > 1 else (*found, *reference.empty_outputs(*given)[1:])

    def backward(grad: Tensor, *given: Any) -> tuple[Tensor, ...]:
        found = zip(kernel(*given).backward(grad, *given), given, given[-1], strict=False)
        return tuple(
            cast(each, like.dtype).contiguous() if need else grad.new_empty(0)
            for each, like, need in found
        )

    def empty_gradients(grad: Tensor, *given: Any) -> tuple[Tensor, ...]:
        pairs = zip(given, given[-1], strict=False)
        return tuple(
            like.new_empty(like.shape) if need else grad.new_empty(0) for like, need in pairs
        )

    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        ctx.settings, ctx.has_saved = inputs[tensors:-1], inputs[-1]
        ctx.direct = False
        _save(ctx, inputs[:tensors], output[1:])
        ctx.mark_non_differentiable(*output[1:])
        ctx.set_materialize_grads(False)

    def forward_and_save(ctx: Any, *inputs: Any) -> Tensor:
        out, *held = forward(*inputs, True)
        ctx.settings, ctx.has_saved, ctx.direct = inputs[tensors:], True, True
        _save(ctx, inputs[:tensors], held)
        return out

    def gradients(ctx: Any, grad: Tensor | None, *_: Any) -> tuple[Tensor | None, ...]:
        needs, held = ctx.needs_input_grad, ctx.saved_tensors
        inputs = (*held[:tensors], *ctx.settings)
        if grad is None:
            return (None,) * len(needs)
        # A graph that was exported without gradients in mind saves nothing.
        if needs_recomputing() or not ctx.has_saved:
            inputs = tuple(_relinked(each, ctx.scalars.get(i)) for i, each in enumerate(inputs))
            return (*recompute_gradients(reference.compute, inputs, needs, grad), None)[
                : len(needs)
            ]
        given = (*inputs, *held[tensors:], needs[:learned])
        direct = ctx.direct and _unobserved((grad,))  # autograd then casts them itself
        found = kernel(*given).backward(grad, *given) if direct else backward_op(grad, *given)
        return tuple([found[i] if need else None for i, need in enumerate(needs)])

    def call(*inputs: Any) -> Tensor:
        save = False
        for each in inputs[:learned] if torch.is_grad_enabled() else ():
            save = save or (each is not None and each.requires_grad)
        if _unobserved(inputs):
            return record(*inputs) if save else forward(*inputs, False)[0]
        return reference.compute(*inputs) if transforming() else forward_op(*inputs, save)[0]

    record = _recording(name, forward_and_save, gradients)
    forward_op = define(
        f"{name}({parameters}, bool save) -> (Tensor{', Tensor' * saved})",
        every_output,
        reference.empty_outputs,
        setup_context=setup_context,
        backward=gradients,
    )
    held = "".join(f"Tensor saved{i}, " for i in range(saved))
    results = ", ".join(["Tensor"] * learned)
    backward_op = define(
        f"{name}_backward(Tensor grad, {parameters}, {held}bool[] needs) -> ({results})",
        backward,
        empty_gradients,
    )
    return call


def savable(tensor: Tensor | None) -> Tensor | None:
    """An input for `save_for_backward`, which refuses a tensor that was made in inference mode."""
    if tensor is not None and tensor.is_inference() and not tensor.requires_grad:
        return tensor.clone()
    return tensor


def _save(ctx: Any, inputs: Sequence[Tensor | None], results: Sequence[Tensor]) -> None:
    """Labels, masks and scalars are copied, so the caller may change them before `backward`."""
    saved, ctx.scalars = [], {}
    for place, each in enumerate(inputs):
        if each is None or (each.dim() and each.is_floating_point()):
            saved.append(savable(each))
        else:
            saved.append(each.clone())
            if each.requires_grad:
                ctx.scalars[place] = each
    ctx.save_for_backward(*saved, *results)


def _relinked(copy: Any, original: Tensor | None) -> Any:
    """The value of `copy`, whose gradient reaches any `original` that it was made from."""
    return copy if original is None else copy + (original - original.detach())


def _unobserved(arguments: tuple[Any, ...]) -> bool:
    """Whether the dispatcher would do nothing with this call but record it for autograd."""
    if torch.compiler.is_compiling() or profiler._is_profiler_enabled:
        return False
    if forward_ad._current_level >= 0:
        return False
    keys = _thread_keys().raw_repr()
    for value in arguments:
        if type(value) in _PLAIN_TYPES:
            keys |= _keys_of(value).raw_repr()
        elif type(value) not in _SETTINGS:
            return False
    return not (keys & _OTHER_KEYS or torch._C._is_torch_function_mode_enabled())


def _recording(
    name: str, forward: Callable[..., Any], backward: Callable[..., Any]
) -> Callable[..., Any]:
    """A function that calls `forward`, and adds a node to autograd's graph for `backward`."""
    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    node = type(f"fastfs_{name}", (torch.autograd.Function,), methods)
    # Function.apply itself only prepares for torch.func, whose calls never come here.
    return super(torch.autograd.Function, node).apply  # type: ignore[misc]


def _refusing_tangents(run: Callable[..., Any]) -> Callable[..., Any]:
    """An operator would drop them silently. The public functions never bring it any."""

    def checked(*arguments: Any) -> Any:
        if forward_ad._current_level >= 0:
            raise RuntimeError(
                "torch.ops.fastfs, which an exported program calls, has no forward-mode "
                "derivatives; differentiate the original module or the functions of fastfs.ops"
            )
        return run(*arguments)

    return checked


def transforming() -> bool:
    """Whether a torch.func transform or forward-mode AD is on: those need the reference."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def needs_recomputing() -> bool:
    """Whether this backward pass is itself being differentiated or transformed."""
    return torch.is_grad_enabled() or transforming()


def recompute_gradients(
    function: Callable[..., Any],
    inputs: Sequence[Any],
    needs: Sequence[bool],
    grad: Tensor | tuple[Tensor, ...],
) -> tuple[Tensor | None, ...]:
    """Gradients of a PyTorch `function` for the inputs that need one, differentiable in turn.

    Inputs past the end of `needs` need none.
    """
    needs = (*needs, *[False] * len(inputs))[: len(inputs)]
    create_graph = torch.is_grad_enabled()
    # Leaving inference mode also turns autograd back on inside an operator.
    with torch.inference_mode(False), torch.enable_grad():
        # Aliases, or an input that was computed from another would be counted twice.
        inputs = [
            _alias(value) if need else value for value, need in zip(inputs, needs, strict=True)
        ]
        wanted = [value for value, need in zip(inputs, needs, strict=True) if need]
        outputs = function(*inputs)
        if isinstance(grad, tuple):  # some outputs may not depend on what is wanted
            pairs = [pair for pair in zip(outputs, grad, strict=True) if pair[0].requires_grad]
            outputs, grad = zip(*pairs, strict=True)
        found = iter(
            torch.autograd.grad(
                outputs, wanted, grad, create_graph=create_graph, materialize_grads=True
            )
        )
    return tuple(next(found) if need else None for need in needs)


def _alias(tensor: Tensor) -> Tensor:
    return tensor.view_as(tensor) if tensor.requires_grad else tensor.detach().requires_grad_()
