"""The default method: a small one-stage detector, designed for INT8 on a CPU."""
