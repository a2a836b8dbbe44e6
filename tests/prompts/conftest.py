from tests.harvest.conftest import shop

__all__ = ["shop"]
