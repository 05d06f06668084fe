"""The three backbones of the DeepSym paper's Table 6, with any pooling."""
