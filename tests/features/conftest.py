import numpy as np
import pytest
from skimage import data

from domain_cbir.features.picture import Picture
from domain_cbir.features.profile import Profile


@pytest.fixture(scope="session")
def extract():
    """The stored vector of a term as a user types it, for an RGB or a grey picture."""

    def run(text, picture, visible=None):
        picture = np.asarray(picture, np.uint8)
        rgb = picture if picture.ndim == 3 else np.dstack([picture] * 3)
        (term,) = Profile.parse(text).terms
        return term.extract(Picture(rgb, None if visible is None else np.asarray(visible, bool)))

    return run


@pytest.fixture(scope="session")
def photo():
    """Not square, so that swapped axes show."""
    return data.astronaut()[:384:4, ::4]


@pytest.fixture(scope="session")
def grey(photo):
    return photo[..., 1]
