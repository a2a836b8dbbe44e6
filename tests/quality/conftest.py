from tests.cache.conftest import team
from tests.grading.conftest import bench

__all__ = ["bench", "team"]
