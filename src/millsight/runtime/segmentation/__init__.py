"""The input and the post-processing of a segmenter, which training uses too."""
