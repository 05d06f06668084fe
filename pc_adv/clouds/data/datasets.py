"""From a data set's name or path to examples."""

from pathlib import Path

import numpy as np

from pc_adv.backbones.inputs import PAPER_POINTS
from pc_adv.clouds.data import published
from pc_adv.clouds.data.class_folders import list_cloud_files, read_class_files, split_lists
from pc_adv.clouds.data.frames import Clouds
from pc_adv.clouds.data.shapes import procedural_shapes
from pc_adv.data.arrays import allocate, array_file, read_arrays
from pc_adv.data.class_folders import inside_wrapper
from pc_adv.data.examples import Examples
from pc_adv.data.sources import Source
from pc_adv.support.errors import InputError, require_choice, require_count

_MOST_POINTS = 1_000_000  # In a cloud that a model is given. Its first feature map alone would take gigabytes.


def load_data(
    source: str | Path,
    split: str = "test",
    *,
    points: int | None = None,
    sampling: str = "first",
    up: str | None = None,
    variant: str | None = None,
    rescale: bool | None = None,
    columns: int = 3,
) -> Examples:
    """One split of a data set. A lone file, or a folder that has no splits, is returned whole.

    Args:
        source: "modelnet40" or "modelnet10" (downloaded once), "shapes" (synthetic), a folder in a published
            layout or with one subfolder for each class, an `.h5` or `.npz` file with `data` and `label`, or
            a `data_*.npy` beside a `label.npy`.
        split: "train" or "test".
        points: At most this many points a cloud. By default 1024, but a lone file is used as stored.
        sampling: How a larger cloud is thinned: to its "first" points (random ones, for files), or to those that are
            "farthest" apart.
        up: The data's vertical axis, which is turned to Y.
        variant: ScanObjectNN's, "obj_bg" by default; or "modelnet10" for that part of resampled ModelNet.
        rescale: Whether to centre each cloud and scale it to a radius of 1. By default files are, and arrays are not.
        columns: How many of each file's columns to read. Arrays keep all of theirs.
    """
    found = _find(source, points_to_read(points, sampling), variant, columns).split(split, source)
    return _framed(found, points, sampling, up, rescale)


def load_splits(
    source: str | Path,
    *,
    points: int | None = None,
    sampling: str = "first",
    up: str | None = None,
    variant: str | None = None,
    rescale: bool | None = None,
    columns: int = 3,
) -> tuple[Examples, Examples]:
    """The training and test examples. Data with no test split gives up a fixed fifth of each class for one.

    The arguments are those of `load_data`.
    """
    training, test = _find(source, points_to_read(points, sampling), variant, columns).training_and_test(source)
    return _framed(training, points, sampling, up, rescale), _framed(test, points, sampling, up, rescale)


def require_points(points: int) -> None:
    """Refuse a cloud size that no model could be given."""
    require_count("`points`", points, minimum=2)
    if points > _MOST_POINTS:
        raise InputError(f"{points:,} points a cloud are over the limit of {_MOST_POINTS:,}. Lower `points`.")


def points_to_read(points: int | None, sampling: str) -> int | None:
    """How many to choose that many from."""
    require_choice("`sampling`", sampling, ("first", "farthest"))
    if points is not None:
        require_points(points)
    return points if points is None or sampling == "first" else min(max(PAPER_POINTS, 2 * points), _MOST_POINTS)


def _framed(examples: Examples, points: int | None, sampling: str, up: str | None, rescale: bool | None) -> Examples:
    if sampling == "farthest" and points and points < examples.shape[0]:
        examples = Clouds.of(examples).farthest(points)
    return examples if up is None and rescale is None else Clouds.of(examples).framed(up, rescale)


def _find(source: str | Path, points: int | None, variant: str | None, columns: int) -> Source:
    count, name = points or PAPER_POINTS, str(source).lower()
    path = Path(source)
    if not path.exists() and name in published.DOWNLOADS:
        path = published.DOWNLOADS[name].fetch()
    layouts = published.is_pointnet_layout, published.is_scanobjectnn_layout
    path = inside_wrapper(path, lambda inner: any(is_layout(inner) for is_layout in layouts))
    is_scanobjectnn = published.is_scanobjectnn_layout(path)
    if variant and (path.exists() or name == "shapes") and not (is_scanobjectnn or split_lists(path)):
        raise InputError(f"`variant` is for ScanObjectNN and resampled ModelNet, and {source} is neither.")

    if lone := array_file(path):
        return Source(lambda _: _read_lone_file(lone, points), splits=())
    if is_scanobjectnn:
        return Source(lambda split: _first_points(published.read_scanobjectnn(path, split, variant), count))
    if published.is_pointnet_layout(path):
        return Source(lambda split: _first_points(published.read_pointnet_layout(path, split), count))
    if files := list_cloud_files(path, variant):
        splits = {file.split for file in files if file.split}
        return Source(lambda split: read_class_files(path, files, split, count, columns), splits)
    if name == "shapes":
        return Source(lambda split: procedural_shapes(split, count))
    if name == "scanobjectnn":
        raise InputError(
            "ScanObjectNN needs a signed agreement: get h5_files.zip through "
            "https://github.com/hkust-vgd/scanobjectnn, unpack it, and give its folder as `data`."
        )
    raise InputError(
        f"{source} {'holds no data set' if path.exists() else 'does not exist'}. `data` takes modelnet40, modelnet10, "
        "shapes, a folder in a published layout or with a subfolder of cloud files for each class, "
        "or an .h5 or .npz file."
    )


def _check_clouds(name: str, shape: tuple[int, ...]) -> None:
    if len(shape) != 2 or shape[1] < 3:
        raise InputError(f"{name}: data must be [examples, points, 3], but each example has shape {list(shape)}.")
    if shape[0] == 3 and shape[1] > 9:
        raise InputError(f"{name}: data is [examples, 3, points]. Transpose it to [examples, points, 3].")


def _first_points(examples: Examples, count: int) -> Examples:
    """As PointNet's code does. These layouts store their points in an order that suits it."""
    _check_clouds(examples.name, examples.shape)
    return examples.cropped(slice(count))


def _read_lone_file(path: Path, points: int | None) -> Examples:
    clouds, labels, class_names = read_arrays([path])
    _check_clouds(str(path), clouds.shape[1:])
    if points is not None and points < clouds.shape[1]:
        # A user's points may be stored in scan order, where the first ones are only a part of the shape.
        kept = np.random.default_rng(0).permutation(clouds.shape[1])[:points]
        thinned = allocate((len(clouds), points, clouds.shape[2]))
        for cloud, target in zip(clouds, thinned, strict=True):
            target[:] = cloud[kept]
        clouds = thinned
    return Clouds.of(Examples(clouds, labels, class_names=class_names, name=path.name))
