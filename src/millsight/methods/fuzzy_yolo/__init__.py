"""YOLOv10 with a membership map that tells defect from background at every scale."""
