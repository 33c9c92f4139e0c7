"""Tables of measurements: reading, data checks, training, inference, evaluation and reports."""
