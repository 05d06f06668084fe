"""Adversarial training through Keras `fit`, in runs that resume."""
