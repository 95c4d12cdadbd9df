import pytest

from tests.spanning.hospital import shared_hospital


@pytest.fixture(scope="session")
def hospital(tmp_path_factory):
    return shared_hospital(tmp_path_factory.getbasetemp())


@pytest.fixture(scope="session")
def span(hospital):
    return hospital.span()


@pytest.fixture
def copy(hospital, tmp_path):
    return hospital.copied(tmp_path)
