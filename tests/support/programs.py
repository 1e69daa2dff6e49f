"""Programs that tests need and pip does not install. `.ci/install` installs them."""

import os
import shutil

import pytest


def missing(reason):
    """Skip the test, or in CI fail it: there a skip would hide that nothing was checked."""
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def program(name):
    """The path of a program on PATH."""
    return shutil.which(name) or missing(f"{name} is not on PATH: install it, as .ci/install does")
