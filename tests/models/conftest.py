import jax
import pytest


@pytest.fixture(params=["cpu", "elsewhere"])
def either_form(request, monkeypatch):
    """Runs a test on the CPU's rewrites, then on the forms that other platforms take."""
    if request.param == "elsewhere":
        monkeypatch.setattr(jax.lax, "platform_dependent", lambda *operands, default, **_: default(*operands))
    jax.clear_caches()
    yield
    jax.clear_caches()
