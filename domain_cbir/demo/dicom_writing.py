"""Synthetic volumes as DICOM series."""

from pathlib import Path

import numpy as np
from pydicom import Dataset, FileMetaDataset, uid

from domain_cbir.demo.phantoms import Anatomy

SLICE_MM = 5.0


def series_of(volume: np.ndarray, anatomy: Anatomy, patient: str, series: str = "") -> list[Dataset]:
    """Axial slices. The UIDs follow from `patient` and `series`, so the same call gives the same files."""
    is_ct, datasets = anatomy.modality == "CT", []
    for number, values in enumerate(volume):
        dataset = Dataset()
        dataset.file_meta = FileMetaDataset()
        dataset.SOPClassUID = uid.CTImageStorage if is_ct else uid.MRImageStorage
        dataset.SOPInstanceUID = uid.generate_uid(entropy_srcs=[f"{patient}/{series}/{number}"])
        dataset.SeriesInstanceUID = uid.generate_uid(entropy_srcs=[f"{patient}/{series}"])
        dataset.StudyInstanceUID = uid.generate_uid(entropy_srcs=[patient])
        dataset.PatientID, dataset.Modality = patient, anatomy.modality
        dataset.BodyPartExamined, dataset.SeriesDescription = anatomy.body_part, "synthetic phantom"
        dataset.ImageType = ["ORIGINAL", "PRIMARY", "AXIAL" if is_ct else "OTHER"]
        dataset.InstanceNumber = number + 1
        dataset.ImageOrientationPatient = [1, 0, 0, 0, 1, 0]
        dataset.ImagePositionPatient = [0, 0, number * SLICE_MM]
        dataset.PixelSpacing, dataset.SliceThickness = [anatomy.pixel_mm] * 2, SLICE_MM
        if is_ct:
            dataset.RescaleSlope, dataset.RescaleIntercept = 1, 0
        dataset.set_pixel_data(values, "MONOCHROME2", 16, generate_instance_uid=False)
        datasets.append(dataset)
    return datasets


def write_series(datasets: list[Dataset], folder: Path) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{number:03}.dcm" for number in range(1, len(datasets) + 1)]
    for dataset, path in zip(datasets, paths, strict=True):
        dataset.save_as(path, enforce_file_format=True)
    return paths
