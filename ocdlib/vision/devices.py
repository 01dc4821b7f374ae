"""The device and the precision that a network runs on."""

import torch


def best_device() -> torch.device:
    """A CUDA GPU, or else Apple's, or else the processor."""
    if torch.cuda.is_available():
        return torch.device("cuda")
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


def best_precision(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware has it. Elsewhere it is emulated, and slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def autocast(device: torch.device) -> torch.autocast:
    """A block in which networks compute at the device's best precision."""
    return torch.autocast(device.type, torch.bfloat16, enabled=best_precision(device) == torch.bfloat16)


def describe(device: torch.device) -> dict[str, str]:
    """What a record notes of where it was computed."""
    name = torch.cuda.get_device_name() if device.type == "cuda" else device.type.upper()
    return {"device": name, "precision": str(best_precision(device)).removeprefix("torch.")}
