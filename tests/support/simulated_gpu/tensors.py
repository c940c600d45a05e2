"""Tensors that say they are on a GPU and keep its rules, and graphs that replay their work."""

import traceback
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch
import torch.distributed as dist
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map

aten = torch.ops.aten
BACKEND = "simulated"  # what C++ takes them for: a backend whose hooks need no driver
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
# The host must know a value, or the result's size.
_WAITING = {
    *(aten._local_scalar_dense, aten.equal, aten.is_nonzero, aten._linalg_check_errors),
    *(aten.nonzero, aten.masked_select, aten.bincount, aten._linalg_eigh),
    *(aten._unique2, aten.unique_dim, aten.unique_consecutive),
}


@dataclass
class Machine:
    current: int = 0
    """The GPU that "cuda" stands for."""
    capability: tuple = (9, 0)
    waits: list = field(default_factory=list)
    """Each time that the host waited for the device: why, and where in the product."""
    forbid_waits: bool = False
    nccl_groups: set = field(default_factory=set)
    generators: dict = field(default_factory=dict)
    """Those made for a GPU, by address: an operation sees another Python object."""
    recording: list | None = None
    replays: int = 0


machine = Machine()


def wait_for_device(why):
    frames = [frame for frame, _ in traceback.walk_stack(None)]
    ours = [f for f in frames if f.f_globals.get("__name__", "").startswith("dist_reid")]
    where = f"{ours[0].f_globals['__name__']}:{ours[0].f_lineno}" if ours else "elsewhere"
    if machine.recording is not None or machine.forbid_waits:
        raise RuntimeError(f"The host may not wait for the device here: {why}, in {where}")
    machine.waits.append(f"{why}, in {where}")


class DeviceTensor(torch.Tensor):
    """Its numbers are `held` on the CPU."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    is_cuda = True

    @staticmethod
    def __new__(cls, values, gpu):
        layout = values.shape, values.stride(), values.storage_offset()
        tensor = cls._make_wrapper_subclass(cls, *layout, dtype=values.dtype, device=f"{BACKEND}:0")
        tensor.held, tensor.gpu = values, gpu
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, arguments=(), options=None):
        return _dispatch(operation, arguments, options or {})

    @property
    def device(self):
        return torch.device("cuda", self.gpu)

    @property
    def data(self):
        return torch._C.TensorBase.data.__get__(self)

    @data.setter
    def data(self, other):
        torch._C.TensorBase.data.__set__(self, other)
        self.held, self.gpu = other.held, other.gpu

    def to(self, *arguments, **options):
        """C++ would copy a tensor that is on the right GPU already, which CUDA does not."""
        if arguments and isinstance(other := arguments[0], torch.Tensor):
            arguments = other.device, other.dtype, *arguments[1:]
        copy = options.pop("copy", False)
        device, dtype, _, layout = torch._C._nn._parse_to(*arguments, **options)
        if device is not None and _gpu_of(device, self.gpu) == self.gpu:
            layout = layout or torch.preserve_format
            return super().to(dtype or self.dtype, copy=copy, memory_format=layout)
        return super().to(*arguments, copy=copy, **options)

    def numpy(self, *, force=False):
        if not force:
            raise TypeError(f"can't convert {self.device} device type tensor to numpy")
        return self.detach().cpu().numpy()

    def tolist(self):
        return self.detach().cpu().tolist()

    def data_ptr(self):
        return self.held.data_ptr()

    def record_stream(self, stream):
        pass

    def __repr__(self):
        return f"{self.held} on {self.device}"

    def __reduce_ex__(self, protocol):
        raise TypeError("A tensor on a GPU was pickled, and would arrive on the sender's GPU")

    def __deepcopy__(self, memo):
        copy = self.detach().clone()
        if isinstance(self, torch.nn.Parameter):
            copy = torch.nn.Parameter(copy, self.requires_grad)
        return memo.setdefault(id(self), copy)


class Creation(TorchDispatchMode):
    """Sees the operations that make a device tensor from none, such as `zeros` and `to`."""

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        return _dispatch(operation, arguments, options or {})


def _gpu_of(device, inputs_gpu):
    if device.type == BACKEND:  # C++ has copied it from an input
        return machine.current if inputs_gpu is None else inputs_gpu
    if device.type == "cuda":
        return machine.current if device.index is None else device.index
    return None


def _dispatch(operation, arguments, options):
    tensors = [leaf for leaf in tree_leaves((arguments, options)) if isinstance(leaf, torch.Tensor)]
    on_device = [tensor for tensor in tensors if isinstance(tensor, DeviceTensor)]
    on_host = [tensor for tensor in tensors if not isinstance(tensor, DeviceTensor)]
    gpu = on_device[0].gpu if on_device else None
    if options.get("device") is not None:
        gpu = _gpu_of(torch.device(options["device"]), gpu)
    if operation.namespace == "c10d":
        _check_collective(operation, arguments, on_device, on_host)
    if options.get("pin_memory"):
        options = options | {"pin_memory": False}
    if gpu is None and not on_device:
        return operation(*arguments, **options)

    if machine.capability < (7, 5):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")
    if operation is aten.copy_.default:
        gpu = getattr(arguments[0], "gpu", None)
        _check_copy(arguments[1], gpu, non_blocking=arguments[2:] == (True,))
    elif operation is aten._to_copy.default:
        _check_copy(arguments[0], gpu, non_blocking=options.get("non_blocking"))
    else:
        _check_operation(operation, arguments, on_device, on_host)
    if (generator := options.get("generator")) and generator._cdata not in machine.generators:
        raise RuntimeError(f"Expected a 'cuda' device type for generator: {operation}")

    arguments, options = tree_map(lambda leaf: getattr(leaf, "held", leaf), (arguments, options))
    if options.get("device") is not None:
        options["device"] = torch.device("cpu")
    result = operation(*arguments, **options)
    if machine.recording is not None and not operation.is_view:
        machine.recording.append((operation, arguments, options, result))
    if operation.namespace == "c10d":  # Later work on NCCL's results waits on the device.
        for work in (leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.ScriptObject)):
            dist.Work.unbox(work).wait()
    changed = {id(one.held): one for one in on_device} if operation._schema.is_mutable else {}

    def wrap(leaf):
        if gpu is None or not isinstance(leaf, torch.Tensor):
            return leaf
        return changed[id(leaf)] if id(leaf) in changed else DeviceTensor(leaf, gpu)

    return tree_map(wrap, result)


def _check_copy(source, gpu, non_blocking):
    if not isinstance(source, torch.Tensor):
        return
    if gpu is None:
        wait_for_device("a copy to the host")
    elif not isinstance(source, DeviceTensor) and not non_blocking:
        wait_for_device("a blocking copy from the host")


def _check_operation(operation, arguments, on_device, on_host):
    on_host = [tensor for tensor in on_host if tensor.dim()]  # A scalar may join any device.
    if operation.overloadpacket in _INDEXING and isinstance(arguments[0], DeviceTensor):
        indices = [index for index in arguments[1] if index is not None]
        on_host = [tensor for tensor in on_host if not any(tensor is one for one in indices)]
        if any(not isinstance(one, DeviceTensor) or one.dtype == torch.bool for one in indices):
            wait_for_device("a mask, or indices from the host")
    if len(devices := {str(tensor.device) for tensor in on_device + on_host}) > 1:
        raise RuntimeError(f"Expected all tensors to be on the same device: {operation}, {devices}")
    if operation.overloadpacket in _WAITING:
        wait_for_device(operation.__name__)


def _check_collective(operation, arguments, on_device, on_host):
    boxed = next(one for one in arguments if isinstance(one, torch.ScriptObject))
    if dist.ProcessGroup.unbox(boxed).group_name not in machine.nccl_groups:
        if on_device:
            raise RuntimeError(f"{operation} would send a GPU's tensor through gloo")
    elif on_host or any(tensor.gpu != machine.current for tensor in on_device):
        raise RuntimeError(f"{operation} gives NCCL a tensor that is not on this rank's GPU")


class Graph:
    """As a CUDA graph, it reads and writes the memory that it was recorded on."""

    def __init__(self, **options):
        self.recording = []

    def replay(self):
        machine.replays += 1
        with _disable_current_modes(), torch.no_grad():
            for operation, arguments, options, result in self.recording:
                fresh = operation(*arguments, **options)
                for old, new in zip(tree_leaves(result), tree_leaves(fresh), strict=True):
                    if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                        old.copy_(new)


@contextmanager
def capture(graph, **options):
    machine.recording = graph.recording
    try:
        yield
    finally:
        machine.recording = None
