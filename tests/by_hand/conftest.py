import os

import pytest

from polymagic.runtime.device import attached


@pytest.fixture(params=["sim", "opencl"])
def target(request):
    """The simulator, and a real driver where there is one. CI installs PoCL."""
    if request.param == "opencl" and not attached.has_opencl():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("there is no OpenCL device, or no PyOpenCL")
    return request.param
