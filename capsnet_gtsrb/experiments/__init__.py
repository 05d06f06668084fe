"""The paper's studies, over many images."""
