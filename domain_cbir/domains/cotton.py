"""Cotton samples: photos whose colour is compared block by block."""

from domain_cbir.domains.base import LabelKey
from domain_cbir.domains.photo import Photo
from domain_cbir.features.picture import BLOCK_FRAME, Picture


class Cotton(Photo):
    name = "cotton"
    default_features = "lab_blocks:weight=5,dark_specks"
    label_keys = (
        LabelKey("bale_id", ("baleid", "bale", "baleno", "balenumber"), is_group=True, in_file_names=True),
    )

    def prepare(self, picture: Picture) -> Picture:
        return picture.at_most(BLOCK_FRAME)
