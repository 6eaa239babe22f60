"""These tests need an OpenCL driver. Without one they skip, except in CI, which installs PoCL."""

import os

import pytest

from polymagic.runtime.device import attached


@pytest.fixture(autouse=True, scope="session")
def driver():
    if not attached.has_opencl():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("there is no OpenCL device, or no PyOpenCL")
