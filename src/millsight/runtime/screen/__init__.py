"""The screen: the first stage of a cascade, which keeps clean tiles from the detector."""
