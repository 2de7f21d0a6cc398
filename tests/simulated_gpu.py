"""A simulated GPU: within `with FakeGPU():`, tensors on FAKE_DEVICE have a GPU's restrictions."""

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

FAKE_DEVICE = torch.device("cpu", 1)


class FakeGPU(TorchFunctionMode):
    """Marks the tensors that are sent to FAKE_DEVICE, and enforces a GPU's restrictions on them."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        inputs = list_tensors(args[0] if name == "__deepcopy__" else [args, kwargs])
        on_device = any(map(is_on_device, inputs))
        if function == torch.Tensor.device.__get__:
            return FAKE_DEVICE if on_device else torch.device("cpu")
        if name in ("numpy", "__array__") and on_device:
            raise RuntimeError("NumPy cannot read a tensor on the GPU")
        if name in ("__getitem__", "__setitem__") and is_on_device(args[0]):
            inputs = list_tensors([args[0], args[2:]])  # an index may stay on the CPU
        may_cross = name in ("copy_", "to", "__set__", "_has_compatible_shallow_copy_type")
        if on_device and not may_cross and any(x.ndim and x.numel() and not is_on_device(x) for x in inputs):
            raise RuntimeError(f"{name} got tensors on two devices")

        result = function(*args, **kwargs)
        devices = [x for x in [*args[1:], kwargs.get("device")] if isinstance(x, torch.device | str)]
        if name == "cpu" or (devices and (name == "to" or "device" in kwargs)):
            expected = name != "cpu" and devices[-1] == FAKE_DEVICE
            if isinstance(result, torch.Tensor) and is_on_device(result) != expected:
                result = result.clone()
                result.untyped_storage().on_device = expected
        elif on_device and name != "copy_":
            for x in list_tensors(result):
                x.untyped_storage().on_device = True
        if any(is_on_device(x) and x.dtype == torch.float64 for x in list_tensors(result)):
            raise RuntimeError("Apple's GPU has no float64")
        return result


def list_tensors(tree):
    return [x for x in tree_leaves(tree) if isinstance(x, torch.Tensor)]


def is_on_device(tensor):
    return getattr(tensor.untyped_storage(), "on_device", False)
