"""What `.ci/colab` checks.

It runs among Colab's packages, and installs polymagic from the address that it is given.
"""

import contextlib
import json
import re
import subprocess
import sys
from pathlib import Path

from jupyter_client.manager import run_kernel

TOUR = Path(__file__).parents[2] / "notebooks" / "01-tour.ipynb"
CHANGED = {"cuda-core", "islpy", "llvmlite", "numba", "numba-cuda", "polymagic"}
VIEW = "application/vnd.jupyter.widget-view+json"
NUMBA = """import math, numba, numba.cuda
assert numba.njit(lambda n: sum(range(n)))(10) == 45
def kernel(A): A[numba.cuda.grid(1)] = math.exp(A[0])
assert ".entry" in numba.cuda.compile_ptx(kernel, (numba.float32[:],), device=False, cc=(7, 5))[0]"""
CELL = "%%polyacc\n#include <math.h>\nvoid f(int n, double A[n]) { for (int i = 0; i < n; i++) A[i] = exp(A[i]); }"
CALL = """import cupy, numpy
f(A := numpy.zeros(99))
assert (A == 1).all() and ".entry" in f.code("ptx", A)"""


def pip(*words):
    return subprocess.run([sys.executable, "-m", "pip", *words], capture_output=True, text=True).stdout


def versions():
    listed = json.loads(pip("list", "--format=json", "--disable-pip-version-check"))
    return {re.sub(r"[_.]", "-", each["name"].lower()): each["version"] for each in listed}


class Kernel:
    def __init__(self, client):
        self.client = client

    def send(self, kind, content, metadata=None):
        """The contents of what the kernel publishes in answer, by type of message."""
        request, found = self.client.session.msg(kind, content, metadata=metadata), {}
        self.client.shell_channel.send(request)
        while {"execution_state": "idle"} not in found.get("status", ()):
            message = self.client.get_iopub_msg(timeout=600)
            if message["parent_header"].get("msg_id") == request["msg_id"]:
                found.setdefault(message["msg_type"], []).append(message["content"])
        return found

    def run(self, code, cell=None, error=None):
        content = {"code": code, "silent": False, "stop_on_error": False}
        found = self.send("execute_request", content, {"colab": {"cell_id": cell}})
        print(*(each["text"] for each in found.get("stream", ())), sep="", end="")
        raised = "\n".join(line for each in found.get("error", ()) for line in each["traceback"])
        assert error in found["error"][0]["evalue"] if error else not raised, f"{code}\n{raised}"
        return found


@contextlib.contextmanager
def started():
    with run_kernel(kernel_name="python3") as client:
        yield Kernel(client)


def check_the_explorer(kernel):
    kernel.run("%load_ext polymagic")
    shown = kernel.run(CELL, cell="one")["display_data"][-1]["data"]
    assert {VIEW, "image/png"} <= shown.keys(), list(shown)
    comm = shown[VIEW]["model_id"]

    request = {"method": "custom", "content": {"id": "first", "change": {"tab": "grid"}}}
    update, answer = (
        each["data"] for each in kernel.send("comm_msg", {"comm_id": comm, "data": request})["comm_msg"]
    )
    assert update["state"]["page"]["tab"] == "grid" and answer["content"] == {"id": "first"}

    closed = kernel.run(f"{CELL} // edited", cell="one").get("comm_close", ())
    assert comm in [each["comm_id"] for each in closed]


def main(address):
    cell = next(each for each in json.loads(TOUR.read_bytes())["cells"] if each["cell_type"] == "code")
    first = re.sub(r'REPOSITORY = ".*?"', f"REPOSITORY = {address!r}", "".join(cell["source"]))
    before, complaints = versions(), set(pip("check").splitlines())
    assert (before["numba"], before["ipywidgets"]) == ("0.61.2", "7.7.1")

    with started() as fresh, started() as stale:
        stale.run(NUMBA)
        fresh.run("import ipywidgets, matplotlib.pyplot, numpy")
        fresh.run(first)
        stale.run(first, error="Restart session")

        after = versions()
        changed = {name: version for name, version in after.items() if version != before.get(name)}
        print("installed:", *(f"{name} {version}" for name, version in changed.items()), sep="\n  ")
        assert changed.keys() == CHANGED and before.keys() <= after.keys()
        assert not (worse := set(pip("check").splitlines()) - complaints), worse

        fresh.run(NUMBA)
        check_the_explorer(fresh)
        fresh.run(CALL)
        completing = fresh.send("complete_request", {"code": "numpy.ze", "cursor_pos": 8})
        assert not completing.keys() & {"error", "stream"}, completing
        fresh.run(NUMBA)
        fresh.run(first)
    print("polymagic and Numba work among Colab's packages")


if __name__ == "__main__":
    main(sys.argv[1])
