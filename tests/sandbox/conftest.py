import pytest

from tests.sandbox.rig import Project


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("project"))
    yield project
    project.remove_images()
