import os
import sys

import pytest


@pytest.hookimpl(trylast=True)
def pytest_sessionfinish(session, exitstatus):
    session.config.add_cleanup(lambda: leave(exitstatus))


def leave(status):
    """Like CuPy, the stand-in keeps its contexts to the end, which the simulated driver forbids."""
    sys.stdout.flush()
    os._exit(status)
