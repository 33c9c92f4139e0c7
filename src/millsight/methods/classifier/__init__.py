"""The default for class directories: a small pretrained network, designed for INT8 on a CPU."""
