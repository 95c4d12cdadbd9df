"""The kinds of object that are worth retrieving."""

from pydicom import uid

IMAGE_CLASSES = (
    *(uid.CTImageStorage, uid.EnhancedCTImageStorage, uid.LegacyConvertedEnhancedCTImageStorage),
    *(uid.MRImageStorage, uid.EnhancedMRImageStorage, uid.LegacyConvertedEnhancedMRImageStorage),
    uid.SecondaryCaptureImageStorage,
    uid.MultiFrameGrayscaleByteSecondaryCaptureImageStorage,
    uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage,
)


def other_kind(sop_class: str) -> str | None:
    """The name of a standard class that holds no CT or MR slice. An unknown class may hold one."""
    name, kind, *_ = uid.UID_dictionary.get(sop_class, ("", ""))
    return name.removesuffix(" Storage") if kind == "SOP Class" and sop_class not in IMAGE_CLASSES else None
