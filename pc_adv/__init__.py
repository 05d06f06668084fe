"""Find what fools a classifier of 3D point clouds, harden it, and serve it.

The public interface is the names in `__all__`, here and in `attacks`, `conformance`, `pooling`, `pointnet`, `dupnet`
and `gvg`. Each is imported on first use, because TensorFlow takes seconds to load.
"""

import lazy_loader

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
