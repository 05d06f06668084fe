"""GTSRB, photos and changes to images."""
