import pytest

from rretina.geometry.backend import describe_backend


@pytest.fixture(params=["native", "portable"])
def backend(request, monkeypatch):
    """Runs a test on each back end. A missing native library fails the test: it never falls back unseen."""

    monkeypatch.setenv("RRETINA_BACKEND", "portable" if request.param == "portable" else "auto")
    assert describe_backend().startswith(request.param), describe_backend()
    return request.param
