"""What every test and doctest starts from."""

import os

import numpy as np
import pytest

os.environ["SHAPETENSOR_VERIFY"] = "1"  # read as the package is imported
os.environ["SHAPETENSOR_CACHE"] = ""  # tests change the compiler's settings, which no key covers
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import shapetensor as st


@pytest.fixture(autouse=True)
def _fresh_start(doctest_namespace):
    st.seed(0)
    doctest_namespace.update(st=st, np=np, nn=st.nn, optim=st.optim, dev=st.Cpu())


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="run tests/cuda on Cuda(0), not on its simulation")
