"""One cloud, written as scanners and spreadsheets write it, must read the same."""

import numpy as np
import pytest

from pc_adv import InputError, read_cloud
from pc_adv.clouds.files.tables import values
from pc_adv.clouds.files.tables.points import read_table
from tests.helpers import normal

POINTS = normal(230, 3).astype(float).round(4)


def rows(template, points=POINTS):
    fields = ({"x": x, "y": y, "z": z, "i": i, "n": i + 1, "id": i * 37 % 251} for i, (x, y, z) in enumerate(points))
    return "".join(template.format(**row) + "\n" for row in fields)


SPACES, COMMAS, SEMICOLONS = rows("{x} {y} {z}"), rows("{x},{y},{z}"), rows("{x};{y};{z}").replace(".", ",")
SAME = {
    "aligned": rows("  {x:10.4f}\t {y:10.4f}   {z:10.4f}  "),
    "commas and spaces": rows("{x}, {y}, {z}"),
    "decimal commas": "X;Y;Z\n" + SEMICOLONS,
    "decimal commas in tabs": rows("{x}\t{y}\t{z}").replace(".", ","),
    "decimal commas in spaces": SPACES.replace(".", ","),
    "quoted decimal commas": rows('"{x}","{y}","{z}"').replace(".", ","),
    "bars": rows("{x}|{y}|{z}"),
    "exponents": rows("{x:.6E} {y:+.6e} {z:.6e}"),
    "typographic minus": COMMAS.replace("-", "\N{MINUS SIGN}"),
    "CRLF and byte-order mark": "\ufeff" + COMMAS.replace("\n", "\r\n"),
    "CR": COMMAS.replace("\n", "\r"),
    "no last newline": SPACES.strip(),
    "title and header": "Scan 12 of 2024-01-05, room 3\n\nx,y,z\n" + COMMAS,
    "title with three numbers": "Scan 2024 01 05\n" + SPACES,
    "title that starts with a date": "05 01 2024 scan\n" + SPACES,
    "title that names the axes": "Scan of room 3 in x y z\n" + SPACES,
    "counts of rows and columns": "230 3\n" + SPACES,
    "column missing at first": rows("{x} {y} {z}", POINTS[:9]) + rows("{x} {y} {z} 7", POINTS[9:]),
    "padded title": "sep=;\nSite survey;;\n;;\nx;y;z\n" + SEMICOLONS + ";;\n;;\n",
    "header and units": "id,z,x,y\n,m,m,m\n" + rows("{n},{z},{x},{y}"),
    "repeated header": "x,y,z\n" + rows("{x},{y},{z}", POINTS[:99]) + "x,y,z\n" + rows("{x},{y},{z}", POINTS[99:]),
    "count line": "230\n" + rows("{x} {y} {z} -1024 200 10 10"),
    "comments and empty rows": "# by a scanner\n" + SPACES.replace("\n", "\n\n# note\n", 3),
    "colours and normals": rows("{x} {y} {z} 255 0 {i} 0.1 0.2 0.3"),
    "trailing separator": rows("{x},{y},{z},"),
    "text column": "name,x,y,z,note\n" + rows('P{n},{x},{y},{z},"kerb, left"'),
    "notes on some rows": rows("{x} {y} {z} kerb", POINTS[:9]) + rows("{x} {y} {z}", POINTS[9:]),
    "optional column": rows("{x},{y},{z},", POINTS[:9]) + rows("{x},{y},{z},7", POINTS[9:]),
    "pandas index": ",x,y,z\n" + rows("{i},{x},{y},{z}"),
    "R row names": '"z" "y" "x"\n' + rows('"{n}" {z} {y} {x}'),
    "point numbers without a header": rows("{n},{x},{y},{z}"),
    "columns in another order": "Intensity\tZ (m)\tnormal_x\tX (m)\tY (m)\n" + rows("0.5\t{z}\t0.1\t{x}\t{y}"),
    "CloudCompare": "//Z,Y,X\n230\n" + rows("{z},{y},{x}"),
    "survey": "Point;Northing;Easting;Elevation\n" + rows("{n};{y};{x};{z}"),
    "pandas header": "0,1,2\n" + COMMAS,
    "pandas header below a title": "Scan 4\n\n0;1;2\n" + SEMICOLONS,
    "pandas header in another order": "0\t2\t1\n" + rows("{x}\t{y}\t{z}"),
    "pandas header repeated": "0,1,2\n"
    + rows("{x},{y},{z}", POINTS[:99])
    + "0,1,2\n"
    + rows("{x},{y},{z}", POINTS[99:]),
    "pandas header and a text column": "0,1,2,label\n" + rows("{x},{y},{z},chair"),
    "pandas header and index": ",0,1,2\n" + rows("{i},{x},{y},{z}"),
    "pandas header and two indices": ",Unnamed: 0,0,1,2\n" + rows("{i},{i},{x},{y},{z}"),
    "pandas index without a label": "0,1,2\n" + rows("{i},{x},{y},{z}"),
    "pandas header above an ID": "0,1,2,3\n" + rows("{id},{x},{y},{z}"),
    "joined indices": ",a,b,c\n" + rows("{i},{x},{y},{z}", POINTS[:99]) + rows("{i},{x},{y},{z}", POINTS[99:]),
    "pandas header formatted as numbers": ",0.00,1.00,2.00\n" + rows("{i},{x},{y},{z}"),
    "formatted header far from the points": "0.00,1.00,2.00\n" + rows("{x},{y},{z}", POINTS + 50),
    "header from one": "1,2,3\n" + COMMAS,
    "named ID": "Point_ID,a,b,c\n" + rows("{id},{x},{y},{z}"),
    "named ID that repeats": "SCAN ID,a,b,c\n" + rows("7,{x},{y},{z}"),
    "ID without a name": rows("{id} {x} {y} {z}"),
    "ID as numpy saves it": rows("{id:.6e} {x} {y} {z}"),
    "ID among integers": rows("{id},{x:.0f},{y:.0f},{z:.0f}", POINTS * 1e4),
    "time and label first": "Time,Label,a,b,c\n" + rows("0.{n},3,{x},{y},{z}"),
    "total": "name,x,y,z\n" + rows("p,{x},{y},{z}") + "TOTAL,9,9,9\n",
    "total above": "id,a,b,c\nGrand Total,9,9,9\n" + rows("{id},{x},{y},{z}"),
    "total in the place of x": COMMAS + "Total:,9,9\n",
    "statistics": ",x,y,z\n" + rows("{i},{x},{y},{z}") + "mean,0,0,0\nMax,3,3,3\n",
    "total without a label": rows("{x},{y},{z}", [*POINTS + 5, (POINTS + 5).sum(axis=0)]),
    "total in another language": rows("{n};{x};{y};{z}") + rows("Summe;{x};{y};{z}", [POINTS.sum(axis=0)]),
    "total of a centred cloud": rows("{x:.8f},{y:.8f},{z:.8f}", [*POINTS - POINTS.mean(axis=0), (0, 0, 0)]),
    "a row for each axis": "".join(",".join(map(str, axis)) + "\n" for axis in POINTS.T),
    "far from the origin": rows("{x:.4f} {y:.4f} {z:.4f}", POINTS + np.array([665187, 5648349, 241])),
    "millimetres": rows("{x:.0f},{y:.0f},{z:.0f},0,10,200", POINTS * 1e4),
}


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "cloud.csv").write_bytes(text.encode(encoding))
    return read_cloud("cloud.csv")


@pytest.mark.parametrize("variant", SAME)
def test_variants_read_the_same(tmp_path, variant):
    centred = POINTS - POINTS.mean(axis=0)
    cloud = read(tmp_path, SAME[variant])
    np.testing.assert_allclose(cloud.points, centred / np.linalg.norm(centred, axis=1).max(), atol=1e-6)
    assert cloud.dropped == 0


VOXELS = np.argwhere(np.abs(normal(9, 9, 9)) > 1)[5:]
GRID = np.argwhere(np.ones((3, 3, 3))) - 1


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (rows("{x} {y} {z}", VOXELS), VOXELS),
        ("x,y,z\n0,1,2\n" + rows("{x},{y},{z}", VOXELS), [(0, 1, 2), *VOXELS]),
        ("1,2,3\n" + rows("{x},{y},{z}", VOXELS), [(1, 2, 3), *VOXELS]),
        (",0,1,2\n" + rows("{i},{x},{y},{z}", VOXELS), VOXELS),
        ("0,1,2\n" + rows("{x},{y},{z}", VOXELS + 500), VOXELS + 500),
        ("0.0,1.0,2.0\n" + COMMAS, [(0, 1, 2), *POINTS]),
        (rows("{x},{y},{z},0.5", VOXELS), np.c_[VOXELS, np.full(len(VOXELS), 0.5)]),
        (rows("{x},{y},{z}", GRID[np.argsort(-np.abs(GRID).sum(1))]), GRID[np.argsort(-np.abs(GRID).sum(1))]),
        ("1 0 0\n0 1 0\n0 0 1\n1 1 1\n", [*np.eye(3), (1, 1, 1)]),
        ("i,id,z,x,y,code,r\n" + rows("0.5,{id},{z},{x},{y},kerb,9"), np.c_[POINTS, np.tile([0.5, 9], (230, 1))]),
    ],
    ids=range(10),
)
def test_real_points_and_measurements_are_kept(tmp_path, text, expected):
    np.testing.assert_array_equal(read(tmp_path, text).stored, expected)


def test_a_row_that_could_be_a_header_or_a_point_gets_a_note(tmp_path, caplog):
    read(tmp_path, "0,1,2\n" + rows("{x},{y},{z}", POINTS / 9))
    assert caplog.text == ""
    read(tmp_path, "0,1,2\n" + COMMAS)
    assert "line 1 ('0,1,2') is taken as a header" in caplog.text
    read(tmp_path, "0.0,1.0,2.0\n" + COMMAS)
    assert "is taken as a point" in caplog.text


def test_a_title_in_a_legacy_encoding_does_no_harm(tmp_path):
    assert len(read(tmp_path, "Höhe über NN\n" + SEMICOLONS, "cp1252").points) == 230


@pytest.mark.parametrize("hole", ["nan,nan,nan", "1,NaN,2", "1,,2", "inf,0,0", "#N/A,#N/A,#N/A", "1,2,"])
def test_missing_points_are_dropped_and_counted(tmp_path, hole):
    cloud = read(tmp_path, f"x,y,z\n{hole}\n{COMMAS}{hole}\n")
    assert cloud.dropped == 2
    np.testing.assert_array_equal(cloud.points, read(tmp_path, COMMAS).points)


def test_a_depth_frame_that_starts_with_many_nan_rows(tmp_path):
    cloud = read(tmp_path, "nan nan nan\n" * 500 + SPACES)
    assert (len(cloud.points), cloud.dropped) == (230, 500)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n \n", "no row has three numbers"),
        ("x,y,z\n", "no row has three numbers"),
        (rows("{x} {y}"), "no row has three numbers"),
        (SPACES + "0.5 0.2", "line 231 .* cut off"),
        (rows("{x} {y} {z} 1 2 3") + "0.5 0.2 0.", "line 231 .* cut off"),
        (COMMAS + "0.5,abc,1\n", "line 231 has 'abc'"),
        ("0.5,abc,1\n" + COMMAS, "line 1 has 'abc'"),
        (COMMAS.replace(".", ","), "both its separator and its decimal mark"),
        ("1,200;3.5;4\n" + rows("{x};{y};{z}"), "decimal mark is unclear"),
        (rows("665.187,5{n};5.648.349,{n};241,{n}"), "thousands marks"),
        (rows("{n};665.187,5{n};5.648.349,{n};241,{n};7"), "thousands marks"),
        ("0,1,2\n" + rows("{x},{y},{z}", VOXELS), "line 1 .* may be a header or a point"),
        ("x\ty\tz\nabout 1.5\t2\t3\n" + rows("{x}\t{y}\t{z}"), "line 2 has 'about 1.5'"),
        (COMMAS + '"1,234.5",2,3\n', "thousands marks"),
        (rows("4,{x},{y},{z}"), "may be labels or coordinates"),
        (rows("{id}000,{x},{y},{z}", VOXELS[:99]), "may be an ID or x"),
        ("id,x,y\n" + rows("{n},{x},{y}"), "only 2 columns"),
        (",0,1\n" + rows("{i},{x},{y}"), "only 2 columns"),
        ("max,1.5,2,3\n" + rows("p,{x},{y},{z}"), "labelled 'max', but points follow"),
        ("".join(",".join(map(str, row)) + "\n" for row in POINTS.reshape(5, -1)), "one point on each row"),
        ("nan nan nan\n" * 5, "every point in it is NaN"),
        ("665187.1 2 3\n" * 7, "in one place"),
    ],
    ids=lambda value: value[:30],
)
def test_what_cannot_be_read_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=f"cloud.csv: .*{message}"):
        read(tmp_path, text)


def test_utf16_is_named(tmp_path):
    with pytest.raises(InputError, match="not UTF-8"):
        read(tmp_path, SPACES, "utf-16")


def test_too_many_lines_are_refused_before_parsing(tmp_path, monkeypatch):
    monkeypatch.setattr(values, "Layout", None)
    with pytest.raises(InputError, match="20,001,000 lines, over the limit"):
        read(tmp_path, "\n" * 20_001_000)


@pytest.mark.parametrize("error", ["#N/A", "#DIV/0!", "#VALUE!", "#NAME?"])
def test_a_spreadsheets_error_is_a_missing_value_and_no_comment(error, tmp_path):
    (tmp_path / "a.csv").write_text(f"x,y,z\n{error},2,3\n4,{error},6\n7,8,9\n")
    np.testing.assert_array_equal(read_table(tmp_path / "a.csv"), [[np.nan, 2, 3], [4, np.nan, 6], [7, 8, 9]])
