"""Fine-tuning that keeps what the parent model knows, without its training images."""
