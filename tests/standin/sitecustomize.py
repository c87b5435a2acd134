"""A stand-in GPU, which gives a CPU-only torch the device that `STANDIN` names: cuda or mps.

`make test-devices` puts this file and the library into one folder, and that on `PYTHONPATH`. Python
then imports it as it starts, so a spawned worker has the device too. The folder is called
site-packages, so that a trace takes these functions for a library's, like those that they replace.

The memory is the host's and the kernels are the CPU's. The rest is as on a GPU: tensors of two
devices do not mix, the device has its own generator, and backward runs in the device's thread.
Only the calls into a driver are replaced here, so that torch's own Python runs above them.
"""

import ctypes
import os
from pathlib import Path

LIBRARY = Path(__file__).with_name("libstandin.so")


def install(kind):
    # Before torch, since the library takes the place of some of torch's functions.
    library = ctypes.CDLL(str(LIBRARY), ctypes.RTLD_GLOBAL)
    import torch

    library.standin_install(kind.encode())
    imitate_storages(torch, kind)
    if kind == "cuda":
        imitate_cuda(torch, library)
    else:
        imitate_mps(torch)


def imitate_storages(torch, kind):
    """Let `UntypedStorage` take the device, for which a CPU-only build has no branch."""
    make = torch._C.StorageBase.__new__

    def new(cls, *args, **kwargs):
        if torch.device(kwargs.get("device") or "cpu").type != kind:
            return make(cls, *args, **kwargs)
        with torch._C.DisableTorchFunction():
            return torch.empty(args or 0, dtype=torch.uint8, device=kind).untyped_storage()

    torch.UntypedStorage.__new__ = new


def imitate_cuda(torch, library):
    def initialise():
        # In spite of its name, this is how ATen's hooks are asked for their default generator.
        torch.cuda.default_generators = (torch._C._mps_get_default_generator(),)

    def set_sync_debug_mode(mode):
        library.standin_set_sync_debug_mode(mode)
        torch._C._cuda_get_sync_debug_mode = lambda: mode

    driver = {
        "_cuda_init": initialise,
        "_cuda_getDeviceCount": lambda: 1,
        "_cuda_getDevice": lambda: 0,
        "_cuda_getCurrentRawStream": lambda index: 0,
        "_cuda_setDevice": lambda index: torch.cuda.init(),
        "_cuda_synchronize": lambda: None,
        "_cuda_emptyCache": lambda: None,
        "_cuda_set_sync_debug_mode": set_sync_debug_mode,
        "_cuda_get_sync_debug_mode": lambda: 0,
    }
    vars(torch._C).update(driver)
    torch.cuda._cudart = object()
    torch.cuda._exchange_device = lambda index: 0
    torch.cuda._maybe_exchange_device = lambda index: 0
    torch.cuda._queued_calls.clear()  # these check the GPU's model
    torch.cuda.graphs._cuda_isCurrentStreamCapturing = lambda: False
    torch.cuda.is_bf16_supported = lambda including_emulation=True: True


def imitate_mps(torch):
    driver = {
        "_has_mps": True,
        "_mps_is_available": lambda: True,
        "_mps_is_on_macos_or_newer": lambda major, minor: True,
        "_mps_deviceSynchronize": lambda: None,
        "_mps_emptyCache": lambda: None,
    }
    vars(torch._C).update(driver)
    torch.backends.mps.is_available.cache_clear()


if "STANDIN" in os.environ:
    install(os.environ["STANDIN"])
