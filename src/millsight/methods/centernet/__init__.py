"""CenterNet: a defect is the peak of a heat map, with an offset and a size."""
