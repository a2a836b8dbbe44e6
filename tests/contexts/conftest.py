from tests.agents.conftest import api, bench

__all__ = ["api", "bench"]
