"""What NVIDIA's assembler says that each kernel needs."""

from __future__ import annotations

import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from polymagic.errors import DeviceError


@dataclass(frozen=True)
class Usage:
    """The registers and local memory of one thread.

    `spill_bytes` adds up the stores and the loads in the code, however often they run.
    """

    registers: int
    spill_bytes: int
    stack_bytes: int


def report(ptx: str, arch: str = "sm_90") -> dict[str, Usage]:
    """The resources that each kernel uses, from `ptxas -v`.

    It is a `DeviceError` if ptxas is missing or refuses the text.
    """
    if not (program := shutil.which("ptxas")):
        raise DeviceError("ptxas, from the CUDA toolkit, is not on the PATH")
    with tempfile.TemporaryDirectory() as folder:
        (source := Path(folder, "kernels.ptx")).write_text(ptx, encoding="utf-8")
        command = [program, "-v", f"-arch={arch}", str(source), "-o", str(source.with_suffix(".cubin"))]
        done = subprocess.run(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False
        )
    if done.returncode:
        raise DeviceError(f"ptxas failed: {done.stdout.strip()}")
    # A function that is not a kernel has the first two lines alone.
    found = re.findall(
        r"Function properties for (\S+)\n"
        r"\s*(\d+) bytes stack frame, (\d+) bytes spill stores, (\d+) bytes spill loads\n"
        r".*Used (\d+) registers",
        done.stdout,
    )
    return {
        name: Usage(int(registers), int(stores) + int(loads), int(stack))
        for name, stack, stores, loads, registers in found
    }
