"""One training loop, augmentation and export for every method. Needs PyTorch."""
