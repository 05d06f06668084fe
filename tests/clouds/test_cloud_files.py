import laspy
import numpy as np
import pypcd4
import pytest
import trimesh

from pc_adv import InputError, read_cloud
from pc_adv.clouds.files.reading import READERS
from pc_adv.clouds.geometry import normalise, sample_surface
from tests.helpers import normal

POINTS = normal(300, 3)
MESH = trimesh.creation.icosphere(1).apply_scale((1, 2, 3))


def write_pcd(encoding):
    return lambda path: pypcd4.PointCloud.from_xyz_points(POINTS).save(path, encoding=encoding)


def write_off_cloud(path):
    np.savetxt(path, POINTS, header="OFF\n300 0 0", comments="")


def write_las(path, points=POINTS, offset=(0, 0, 0), **fields):
    scan = laspy.create(point_format=3)
    scan.header.scales, scan.header.offsets = [1e-6] * 3, offset
    scan.x, scan.y, scan.z = points.T.astype(float)
    for name, values in fields.items():
        scan[name] = values
    scan.write(path)


CLOUD_WRITERS = {
    "scan.las": write_las,
    "scan.LAZ": write_las,
    "cloud.glb": lambda path: trimesh.PointCloud(POINTS).export(path),
    "ascii.ply": lambda path: trimesh.PointCloud(POINTS).export(path, encoding="ascii"),
    "binary.PLY": lambda path: trimesh.PointCloud(POINTS).export(path),
    **{f"{encoding.value}.pcd": write_pcd(encoding) for encoding in list(pypcd4.Encoding)[:3]},
    "cloud.off": write_off_cloud,
    "cloud.npy": lambda path: np.save(path, POINTS),
    "normals.npy": lambda path: np.save(path, np.hstack([POINTS, POINTS])[None]),
    "channels_first.npy": lambda path: np.save(path, POINTS.T),
    "records.npy": lambda path: np.save(path, np.rec.fromarrays(POINTS.T[::-1], names="z,y,x")),
    "cloud.obj": lambda path: np.savetxt(path, POINTS, "v %.8f %.8f %.8f"),
}
MESH_WRITERS = {
    **dict.fromkeys(("mesh.off", "mesh.obj", "binary.stl", "binary_mesh.ply", "mesh.GLB"), MESH.export),
    "ascii.stl": lambda path: MESH.export(path, "stl_ascii"),
    "ascii_mesh.ply": lambda path: MESH.export(path, encoding="ascii"),
}
WRITERS = CLOUD_WRITERS | MESH_WRITERS
TEXT_FILES = [name for name in WRITERS if "ascii" in name or name.endswith(("off", "obj"))]


@pytest.mark.parametrize("name", CLOUD_WRITERS)
def test_every_format_gives_the_same_cloud(tmp_path, name):
    WRITERS[name](tmp_path / name)
    np.testing.assert_allclose(read_cloud(name).points, normalise(POINTS), atol=1e-5)


@pytest.mark.parametrize("name", MESH_WRITERS)
def test_every_format_gives_the_same_surface(tmp_path, name):
    WRITERS[name](tmp_path / name)
    expected = normalise(sample_surface(MESH.triangles, 500, np.random.default_rng(0)))
    np.testing.assert_allclose(read_cloud(name, 500).points, expected, atol=1e-4)


@pytest.mark.parametrize("name", TEXT_FILES)
@pytest.mark.parametrize("line_end", [b"\r\n", b"\r", b" \n\n"], ids=["CRLF", "CR", "spaces and empty rows"])
def test_line_ends_do_not_matter(tmp_path, name, line_end):
    path = tmp_path / name
    WRITERS[name](path)
    clean = read_cloud(name).points
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", line_end))
    np.testing.assert_array_equal(read_cloud(name).points, clean)


@pytest.mark.parametrize("name", [name for name in WRITERS if not name.endswith("obj")])
@pytest.mark.parametrize("share", [0.5, 0.9, 0.98])
def test_a_cut_file_is_called_cut(tmp_path, name, share):
    path = tmp_path / name
    WRITERS[name](path)
    content = path.read_bytes()
    path.write_bytes(content[: int(share * len(content))])
    with pytest.raises(InputError, match=f"{name}: (?!it cannot be decoded).*cut off"):
        read_cloud(name)


@pytest.mark.parametrize("suffix", READERS)
@pytest.mark.parametrize(
    "content", [b"", b"<html>Not found</html>\n", bytes(range(256))], ids=["empty", "page", "noise"]
)
def test_empty_and_foreign_content_is_refused(tmp_path, suffix, content):
    (tmp_path / f"file{suffix}").write_bytes(content)
    with pytest.raises(InputError, match=f"^file{suffix}: [^\n]*$"):
        read_cloud(f"file{suffix}")


def test_off_headers_as_modelnet_has_them(tmp_path):
    body = "0 0 0\n2 0 0\n# a note\n\n2 1 0\n0 1 0\n4 0 1 2 3\n"
    for name, header in (
        ("plain.off", "OFF\n4 1 0\n"),
        ("fused.off", "OFF4 1 0\n"),
        ("noted.off", "# OFF\nOFF\n\n4 1 0\n"),
    ):
        (tmp_path / name).write_text(header + body)
        width, height, depth = np.ptp(read_cloud(name).points, axis=0)
        assert (width / height, depth) == pytest.approx((2, 0), abs=0.03)


def test_obj_groups_with_relative_indices(tmp_path):
    triangles = ["v 0 0 0\nv 1 0 0\nv 0 1 0\n", "v 0 0 5\nv 1 0 5\nv 0 1 5\n"]
    (tmp_path / "relative.obj").write_text("".join(f"usemtl m\n{rows}f -3/1 -2/1 -1/1\n" for rows in triangles))
    (tmp_path / "absolute.obj").write_text("".join(triangles) + "f 1 2 3\nf 4 5 6\n")
    np.testing.assert_array_equal(read_cloud("relative.obj").points, read_cloud("absolute.obj").points)


def test_surfaces_are_sampled_by_area():
    triangle = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0]], float)
    points = sample_surface(np.stack([triangle, 3 * triangle + (0, 0, 1)]), 20_000, np.random.default_rng(0))
    on_large = points[points[:, 2] > 0.5]
    assert len(on_large) / 20_000 == pytest.approx(0.9, abs=0.01)
    assert on_large[:, :2].sum(axis=1).max() <= 3
    np.testing.assert_allclose(on_large.mean(axis=0), (1, 1, 1), atol=0.02)


@pytest.mark.parametrize("up", ["x", "y", "z", "-x", "-y", "-z"])
def test_the_named_axis_ends_up_pointing_along_y(up):
    points = POINTS.copy()
    points[0] = np.eye(3)["xyz".index(up[-1])] * (-500 if up[0] == "-" else 500)
    np.save("spike.npy", points)
    np.testing.assert_allclose(read_cloud("spike.npy", up=up).points[0], (0, 1, 0), atol=0.01)


def test_resampling_and_nan_points():
    np.save("depth.npy", np.vstack([np.full((7, 3), np.nan), POINTS]))
    thinned, whole, filled = read_cloud("depth.npy", 100), read_cloud("depth.npy"), read_cloud("depth.npy", fill=True)
    assert (thinned.dropped, len(np.unique(thinned.points, axis=0))) == (7, 100)
    assert not np.array_equal(thinned.points, read_cloud("depth.npy", 100, seed=1).points)
    np.testing.assert_array_equal(whole.points, normalise(POINTS))
    np.testing.assert_array_equal(filled.points, whole.points[np.arange(1024) % 300])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("huge.off", "OFF\n30000000 0 0\n", "over the limit of 20,000,000"),
        ("huge.ply", "ply\nformat ascii 1.0\nelement vertex 30000000\nend_header\n", "over the limit"),
        ("huge.pcd", "FIELDS x\nSIZE 4\nTYPE F\nWIDTH 1\nPOINTS 30000000\nDATA ascii\n", "over the limit"),
        (
            "wide.pcd",
            "FIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nWIDTH 1\nPOINTS 1\nDATA ascii\n1 2 3 4\n",
            "4 values.*declares 3",
        ),
        ("line.obj", "v 0 0 0\nv 1 1 1\nv 2 2 2\nf 1 2 3\n", "no area"),
        ("cut.obj", "v 0 0 0\nv 1 1 1\nv 2 2", "cut off"),
        ("scan.e57", "ASTM", "Convert it"),
        ("zero.obj", "v 0 0 0\nv 1 0 0\nv 0 1 0\nf 0 1 2\n", "names a vertex"),
        ("commas.obj", "v 0,5 0 0\nv 1 0 0\n", "'0,5' where a number belongs"),
    ],
)
def test_defects_are_named(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        read_cloud(name)


EXTRAS = np.arange(900).reshape(300, 3) % 251
WIDE = np.hstack([POINTS, EXTRAS])
PCD_HEADER = "FIELDS {}\nSIZE {}\nTYPE {}\nCOUNT {}\nWIDTH 300\nDATA {}"


def write_text(path, header, rows, formats="%.9g"):
    np.savetxt(path, rows, formats, header=header, comments="")


def write_colour_pcd(path):
    packed = (EXTRAS @ [1 << 16, 1 << 8, 1] + (255 << 24)).astype("<u4")
    records = np.rec.fromarrays([packed, *POINTS.T, packed])
    header = PCD_HEADER.format("_ x y z _ rgb", "1 4 4 4 1 4", "U F F F U F", "4 1 1 1 0 1", "binary\n")
    path.write_bytes(header.encode() + records.tobytes())


WIDE_WRITERS = {
    "a.npy": lambda path: np.save(path, WIDE),
    "records.npy": lambda path: np.save(path, np.rec.fromarrays(WIDE.T[[3, 0, 1, 2, 4, 5]], names="a,X,Y,Z,b,c")),
    "a.txt": lambda path: np.savetxt(path, WIDE, delimiter=","),
    "a.off": lambda path: write_text(path, "COFF\n300 0 0", WIDE),
    "a.obj": lambda path: write_text(path, "", WIDE, "v" + " %.9g" * 6),
    "a.ply": lambda path: trimesh.PointCloud(POINTS, colors=EXTRAS.astype("u1")).export(path),
    "empty_field.pcd": lambda path: write_text(
        path, PCD_HEADER.format("x y z _ a", "4 4 4 1 4", "F F F U F", "1 1 1 0 3", "ascii"), WIDE
    ),
    "packed_colour.pcd": write_colour_pcd,
    "a.laz": lambda path: write_las(path, **dict(zip(("intensity", "red", "green"), EXTRAS.T, strict=True))),
}


@pytest.mark.parametrize("name", WIDE_WRITERS)
def test_other_columns_follow_the_position(tmp_path, name):
    WIDE_WRITERS[name](tmp_path / name)
    cloud = read_cloud(name, columns=6)
    np.testing.assert_allclose(cloud.points, np.hstack([normalise(POINTS), EXTRAS]), atol=1e-5)
    np.testing.assert_allclose(cloud.sample(400, columns=5, fill=True), WIDE[np.arange(400) % 300, :5], atol=1e-5)
    assert (cloud.size, cloud.up) == (300, "z" if name == "a.laz" else None)
    with pytest.raises(InputError, match=f"{name}: it gives [67] values a point, but 8 are needed"):
        cloud.sample(columns=8)


def test_a_hole_in_another_column_matters_only_if_that_is_used():
    np.save("a.npy", np.vstack([WIDE, [1, 2, 3, 4, np.nan, 6]]))
    assert [(cloud.size, cloud.dropped) for cloud in (read_cloud("a.npy"), read_cloud("a.npy", columns=5))] == [
        (301, 0),
        (300, 1),
    ]


@pytest.mark.parametrize("up", ["y", "z", "-x"])
def test_a_meshs_normals_point_outwards_however_it_is_turned(up):
    trimesh.creation.icosphere(2).export("ball.stl")
    cloud = read_cloud("ball.stl", columns=6, up=up)
    assert cloud.size is None
    assert np.sum(cloud.points[:, :3] * cloud.points[:, 3:], axis=1).min() > 0.85
    np.testing.assert_array_equal(cloud.points[:, :3], read_cloud("ball.stl", up=up).points)


def test_a_survey_keeps_its_detail_and_loses_its_withheld_points(tmp_path):
    offset = np.array([665187.0, 5648349, 241])
    write_las(tmp_path / "a.las", POINTS + offset, offset, withheld=np.arange(300) < 10)
    np.testing.assert_allclose(read_cloud("a.las").points, normalise(POINTS[10:]), atol=1e-5)


@pytest.mark.parametrize(("name", "width"), [("000001.BIN", 4), ("sweep.pcd.bin", 5)])
def test_lidar_scans(name, width):
    WIDE[:, :width].astype("<f4").tofile(name)
    cloud = read_cloud(name)
    assert cloud.up == "z"
    np.testing.assert_array_equal(cloud.sample(columns=width), WIDE[:, :width])


@pytest.mark.parametrize(
    "values",
    [POINTS, np.abs(WIDE).astype("<f4"), np.abs(WIDE[:, :5]).astype("<f4"), np.abs(WIDE[:, :4]).astype("<f8")],
    ids=["3 columns", "6 columns", "5 columns", "doubles"],
)
def test_a_bin_file_in_another_layout_is_refused(values):
    values.tofile("a.bin")
    with pytest.raises(InputError, match="not 4 float32 values"):
        read_cloud("a.bin")


def test_an_absurd_number_of_points_is_refused_before_reading():
    with pytest.raises(InputError, match="over the limit"):
        read_cloud("absent.off", 10**9)


def test_a_file_over_two_gigabytes_is_refused_unread(tmp_path):
    with (tmp_path / "vast.ply").open("wb") as file:
        file.truncate(2_100_000_000)
    with pytest.raises(InputError, match=r"2\.1 GB"):
        read_cloud("vast.ply")


def test_a_pickled_array_is_not_loaded():
    np.save("objects.npy", np.array([{}, {}]))
    with pytest.raises(InputError, match="Python objects"):
        read_cloud("objects.npy")


def test_every_real_sample_that_holds_a_shape_is_read(sample_clouds):
    files = [path for path in sample_clouds.rglob("*.*") if path.suffix.lower() in READERS]
    lists = [path for path in files if path.name.startswith(("modelnet", "README", "MANIFEST"))]
    assert len(files) - len(lists) >= 18
    for path in set(files) - set(lists):
        points = read_cloud(path).points
        assert len(points) > 50, path
        assert np.linalg.norm(points, axis=1).max() == pytest.approx(1), path
    for path in lists:
        with pytest.raises(InputError, match="no row has three numbers"):
            read_cloud(path)
    twins = [read_cloud(sample_clouds / kind / f"flower_pot.{kind}").points for kind in ("ply", "pcd")]
    np.testing.assert_allclose(*twins, atol=1e-5)
