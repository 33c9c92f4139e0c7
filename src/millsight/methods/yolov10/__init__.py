"""YOLOv10 at its nano size: two heads in training, one at inspection, and no suppression."""
