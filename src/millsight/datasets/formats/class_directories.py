"""A directory for each class, which is how a dataset without label files is read."""

from millsight.datasets.file_index import DatasetFileIndex
from millsight.datasets.formats.base import AnnotationSet, ImageAnnotation


def read_class_directories(file_index: DatasetFileIndex) -> AnnotationSet:
    """Label each image in `file_index` with the name of its class directory."""
    annotation_set = AnnotationSet("class folders")
    labels = {image: file_index.get_directory_label(image) for image in file_index.images}
    # A single directory sorts nothing: it is more likely a set whose label files are missing.
    has_several_classes = len({label.name for label in labels.values()}) > 1
    overruled_directories = {}
    for image, label in labels.items():
        if label.is_clean:
            annotation_set.annotations[image] = ImageAnnotation(image)
        elif label.name and has_several_classes:
            annotation_set.annotations[image] = ImageAnnotation(image, tags=(label.name,))
            if label.overruled_name:
                overruled_directories[image.parent] = label
    for directory, label in overruled_directories.items():
        annotation_set.add_note(
            directory,
            f"is read as the class {label.name}, although it lies in {label.overruled_name}; "
            f"if its images are clean, move them directly into {label.overruled_name}",
        )
    return annotation_set
