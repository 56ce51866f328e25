"""Holding each library to AVX2, which is all that many processors have."""

# ONNX Runtime has no such switch, and is left out.
ENVIRONMENT = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "TORCHINDUCTOR_CPP_MARCH": "haswell",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",  # OpenVINO's too
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
}


def hold_us_to_avx2() -> None:
    from shapetensor.devices.cpu import CPU
    from shapetensor.devices.cpu.target import Target, host

    CPU.target = Target(host().triple, "haswell", "+avx2,+fma,+f16c")
