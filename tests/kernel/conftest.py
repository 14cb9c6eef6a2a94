import os

import pytest


@pytest.fixture(scope="session", params=os.environ.get("KERNEL_SERIES", "6.1 6.12").split())
def series(request):
    return request.param
