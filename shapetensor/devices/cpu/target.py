"""The processor that code is generated for."""

from dataclasses import dataclass, replace
from functools import cache

from ...system import reports_arm_bf16
from ..interrupts import uninterrupted


@dataclass(frozen=True)
class Target:
    """An LLVM triple, processor and feature list, and the vector registers that they give."""

    triple: str
    processor: str
    features: str

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def converts_f16(self) -> bool:
        return self.is_arm or "+f16c" in self.features

    @property
    def has_bf16_dot(self) -> bool:
        return "+bf16" in self.features if self.is_arm else "+avx512bf16" in self.features and self.vector_bytes == 64

    @property
    def vector_bytes(self) -> int:
        return 64 if "+avx512bw" in self.features else 32 if "+avx2" in self.features else 16

    @property
    def vector_registers(self) -> int:
        return 32 if self.is_arm or self.vector_bytes == 64 else 16


@cache
def host() -> Target:
    """The processor that Python runs on."""
    return uninterrupted(_detected)


def _detected() -> Target:
    from llvmlite import binding

    found = Target(binding.get_process_triple(), binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten())
    if found.is_arm and reports_arm_bf16():
        return replace(found, features=f"{found.features},+bf16".lstrip(","))
    return found
