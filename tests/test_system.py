"""What differs between systems: on this one, and in the code for the others."""

import re
import signal
import sys
import sysconfig
import threading

import numpy as np
import pytest

import shapetensor as st
from shapetensor import nn, system
from shapetensor.devices.cpu.kernels.frame import CpuFrame
from shapetensor.devices.cpu.runtime import dispatcher, native, object_code
from shapetensor.devices.cpu.target import Target, host
from shapetensor.devices.llvm import memory
from shapetensor.devices.llvm.code import I64, POINTER

dev = st.Cpu()


def test_ctrl_c_ends_a_compiled_loop():
    """The signal comes in another thread, as it always does on Windows."""
    count = nn.Buffer(dev.tensor(0))
    run = st.jit(lambda x: st.while_loop(lambda x: x > 0, lambda x: count.assign(count + 1) or x * 1, x))
    run(dev.tensor(-1.0))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
            run(dev.tensor(1.0))
    finally:
        signal.signal(signal.SIGINT, before)
    assert (run(dev.tensor(-2.0)).item(), count.item()) == (-2, 0)


@pytest.mark.parametrize("suffix", [".npz", ".safetensors"])
def test_a_save_outlasts_a_brief_reader(tmp_path, suffix):
    if suffix == ".safetensors" and sysconfig.get_config_var("Py_GIL_DISABLED"):
        pytest.skip("safetensors has no wheel for free-threaded Python")
    st.save(dev.tensor(1), path := tmp_path / f"x{suffix}")
    (closing := threading.Timer(0.1, path.open("rb").close)).start()
    st.save(dev.tensor(2), path)
    closing.join()
    assert st.load(path)["x"].item() == 2 and list(tmp_path.iterdir()) == [path]


@pytest.mark.skipif(sys.platform != "win32", reason="other systems replace an open file")
def test_a_save_over_a_file_that_stays_open_keeps_both(tmp_path, monkeypatch):
    monkeypatch.setattr(system, "_PATIENCE", (0, 0))
    st.save(dev.tensor(1), path := tmp_path / "x.safetensors")
    with path.open("rb"), pytest.raises(PermissionError, match="open in some program") as refused:
        st.save(dev.tensor(2), path)
    (new,) = set(tmp_path.iterdir()) - {path}
    assert new.name in str(refused.value) and [st.load(one)["x"].item() for one in (path, new)] == [1, 2]


def test_a_frame_of_many_pages_can_be_written_from_its_far_end():
    """Windows grows a stack only a page at a time."""
    frame, words = CpuFrame(host(), specialize=True), 40_000
    start = frame.code.emit(f"alloca [{words} x i64]", POINTER)
    with frame.code.loop(0, words) as word:
        memory.store(memory.advance(start, I64, word), I64, word * 2)
    memory.store(frame.arguments, I64, frame.word(start, frame.word(frame.arguments, 0)))
    (compiled,) = native.compile_routines([frame.finish()], host()).values()
    argument = np.array([words - 1])
    run = type(dispatcher.dispatcher().work)(compiled.address)
    (fresh := threading.Thread(target=run, args=(argument.ctypes.data, 0))).start()
    fresh.join()
    assert argument[0] == 2 * (words - 1)


def routines_for(target, function, *arguments):
    """Those that `jit` writes for another processor."""
    found = []

    class Listed(Exception):
        pass

    def stop(generation, is_wanted=True):
        if is_wanted:
            raise Listed

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Listed):
        patch.setattr("shapetensor.devices.cpu.backend.CPU.target", target)
        patch.setattr(object_code.Generation, "add", lambda _, routine: found.append(routine))
        patch.setattr(object_code.Generation, "finish", stop)
        st.jit(function)(*arguments)
    return found


def with_the_math_library(x):
    return x.exp().log().sin() + x.cos().floor() + st.arctan2(x, x.ceil()) % x.round() ** x.trunc()


@pytest.mark.parametrize(
    ("target", "called", "others"),
    [
        (Target("x86_64-pc-windows-msvc", "x86-64", "+sse2"), r"(?:callq|jmp)\t(\w+)|movabsq\t\$([a-z]\w+)", set()),
        (Target("arm64-apple-darwin23", "apple-m1", ""), r"\t(?:bl\t|adrp\t\w+, )_(\w+)", {"bzero"}),
    ],
    ids=["windows", "macos"],
)
def test_code_for_other_systems_calls_only_what_they_supply(target, called, others):
    """A function that is missing ends the process."""
    if sys.platform == "win32":  # where llvmlite writes ELF for every target, whose symbols have no underscore
        called = called.replace(")_(", ")(")
    inputs = [dev.ones(shape, dtype=dtype) for shape in [(), (100,)] for dtype in (st.f16, st.f32, st.f64)]
    routines = routines_for(target, lambda *inputs: [with_the_math_library(x) for x in inputs], *inputs)
    listing = object_code.assembly([*routines, *dispatcher.routines(target)], target)
    names = {match[match.lastindex] for match in re.finditer(called, listing)}
    assert {"pow", "sinf", "usleep"} <= names <= {*system.C_FUNCTIONS, "sched_yield", "usleep", *others}


@pytest.mark.parametrize("dtype", [st.f32, st.f64])
def test_a_tile_on_arm_fills_the_registers_without_spilling(dtype):
    arm, x = Target("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon"), dev.ones((240, 240), dtype=dtype)
    (tile,) = [one for one in routines_for(arm, lambda a, b: a @ b, x, x + 1) if "%resume" in one.text]
    (loop,) = [block for block in object_code.assembly([tile], arm).split("\n.LBB") if "fmla" in block]
    loop = re.split(r"\tc?b[.n]", loop)[0]
    assert len(set(re.findall(r"fmla\t(v\d+)", loop))) >= 20 and "[sp" not in loop
