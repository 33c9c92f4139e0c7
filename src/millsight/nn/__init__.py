"""Network parts that methods share. Needs PyTorch."""
