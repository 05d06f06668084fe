"""One module for each of the DeepSym paper's tables and figures."""
