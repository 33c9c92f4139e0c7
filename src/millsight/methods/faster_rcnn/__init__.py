"""Faster R-CNN: propose regions, then classify and refine each from its pooled features."""
