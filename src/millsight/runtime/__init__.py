"""Running a bundle on images, without PyTorch."""
