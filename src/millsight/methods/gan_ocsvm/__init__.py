"""A few-defect GAN whose discriminator feeds a one-class SVM."""
