from tests.grading.conftest import bench

__all__ = ["bench"]
