import csv
import io

import numpy as np
import pytest
from scipy.special import expit

import splatpack
from splatpack.errors import FormatError
from splatpack.scene import SH_C0, Splats
from tests.interop.agreement import Tolerance, assert_same
from tests.interop.cases import scene

SOURCE = scene(1, 30)


def text_of(splats):
    splatpack.write(file := io.BytesIO(), splats, "csv")
    return file.getvalue().decode()


def read(text, **options):
    return splatpack.read(io.BytesIO(text if isinstance(text, bytes) else text.encode()), "csv", **options)


def each_line(change):
    return lambda text: "".join(f"{change(line, number)}\n" for number, line in enumerate(text.splitlines()))


def with_cell(text, line, column, cell):
    rows = [row.split(",") for row in text.splitlines()]
    rows[line - 1][column] = cell
    return "".join(",".join(row) + "\n" for row in rows)


def with_column(text, name, cell):
    return each_line(lambda line, number: f"{line},{cell if number else name}")(text)


def assert_identical(a, b):
    for first, second in zip(a.arrays, b.arrays, strict=True):
        np.testing.assert_array_equal(first, second)
        assert (np.signbit(first) == np.signbit(second))[first == 0].all()


@pytest.mark.parametrize("count", [1500, pytest.param(200_000, marks=pytest.mark.slow)])
def test_any_float_comes_back_exactly_here_and_in_numpy(count):
    values = np.random.default_rng(0).integers(1 << 32, size=(count, 3, 15), dtype=np.uint32).view(np.float32)
    edges = np.float32([0, -0.0, np.inf, -np.inf, 1e-45, 3.4028235e38, *10.0 ** np.arange(-44, 39)])
    edges = np.concatenate([edges, np.nextafter(edges, np.float32(0))])
    values.reshape(-1)[: len(edges)] = edges
    source = scene(3, count).replace(sh_rest=values)
    text = text_of(source)
    assert_identical(read(text), source)
    theirs = np.loadtxt(io.StringIO(text), np.float32, delimiter=",", skiprows=1)
    np.testing.assert_array_equal(theirs[:, 14:], values.reshape(count, 45))


def test_numbers_are_short():
    source = Splats(
        [[0.1, 1500, -2.5e-7]],
        [[-4, -5, -np.inf]],
        [[1, 0, 0, 0]],
        [np.nan],
        [[1e20, 0, 0]],
        np.zeros((1, 3, 0)),
    )
    assert text_of(source) == (
        "x,y,z,rot_0,rot_1,rot_2,rot_3,scale_0,scale_1,scale_2,opacity,f_dc_0,f_dc_1,f_dc_2\n"
        "0.1,1500,-2.5e-07,1,0,0,0,-4,-5,-Infinity,NaN,1e+20,0,0\n"
    )


@pytest.mark.parametrize(
    "cell",
    ["+1.5", ".5", "5.", "1E3", "1e-400", "1e400", "-INF", "nan", "0." + "0" * 30 + "7", "1" * 30, "00012"],
)
def test_numbers_are_read_as_python_reads_them(cell):
    with np.errstate(over="ignore"):
        np.testing.assert_equal(
            read(with_cell(text_of(SOURCE), 2, 11, cell)).sh_dc[0, 0], np.float32(float(cell))
        )


HABITS = {
    "CRLF and a BOM": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "no last line end": str.rstrip,
    "tabs": lambda text: text.replace(",", "\t"),
    "spaces": lambda text: text.replace(",", "  "),
    "spaces after commas": lambda text: text.replace(",", ", "),
    "semicolons and decimal commas": lambda text: "sep=;\n" + text.replace(",", ";").replace(".", ","),
    "quotes": each_line(lambda line, _: '"' + line.replace(",", '","') + '"'),
    "quoted decimal commas": each_line(
        lambda line, _: '"' + line.replace(",", '","').replace(".", ",") + '"'
    ),
    "a title and empty rows": lambda text: "My scene,,\n\n" + text.replace("\n", "\n,,,\n\n"),
    "NumPy's header and a comment": lambda text: f"# {text}# the end\n",
    "CloudCompare's header": each_line(
        lambda line, n: line if n else "//" + line.upper().replace(",O", ",scalar_O")
    ),
    "names as words": each_line(lambda line, n: line if n else line.title().replace("_", " ")),
    "a trailing comma": each_line(lambda line, _: line + ","),
    "pandas' index": each_line(lambda line, n: f"{n or ''},{line}"),
    "a column of text": each_line(lambda line, n: f'"name, ""{n}""",{line}'),
    "reversed columns": each_line(lambda line, _: ",".join(line.split(",")[::-1])),
}


@pytest.mark.parametrize("habit", HABITS)
def test_files_as_people_save_them(tmp_path, habit):
    (tmp_path / "a.CSV").write_bytes(HABITS[habit](text_of(SOURCE)).encode())
    back = splatpack.read(tmp_path / "a.CSV")
    assert_identical(back, SOURCE)
    assert not back.extras


def test_doubles_come_back_exactly():
    doubles = 10 ** np.random.default_rng(0).uniform(-5, 15, 5000)
    back = read(text_of(scene(0, 5000).replace(extras={"time": doubles})))
    np.testing.assert_array_equal(back.extras["time"], doubles)


@pytest.mark.parametrize("full", [1, 255])
def test_red_green_blue_stand_for_f_dc(full):
    text = text_of(SOURCE.replace(sh_dc=(0.5 + SH_C0 * SOURCE.sh_dc) * full))
    assert_same(read(text.replace("f_dc_0,f_dc_1,f_dc_2", "red,green,blue")), SOURCE)


def test_activated_values_are_refused_or_converted():
    text = text_of(SOURCE.replace(log_scales=np.exp(SOURCE.log_scales), opacities=expit(SOURCE.opacities)))
    with pytest.raises(FormatError, match=r"activated=.both.*activated=.none"):
        read(text)
    assert_same(read(text, activated="both"), SOURCE, Tolerance())


def test_names_of_extra_columns_stay_text():
    names = ["=SUM(A1)", "a,b\nc", "opacity", "é"]
    text = text_of(SOURCE.replace(extras={name: np.arange(30.0) for name in names}))
    assert next(csv.reader(io.StringIO(text)))[-4:] == ["extra_=SUM(A1)", "a_b_c", "extra_opacity", "é"]
    assert_identical(read(text), SOURCE)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: with_cell(text, 5, 1, "abc"), "line 5 has 'abc' under y"),
        (lambda text: with_cell(text, 5, 1, "#N/A"), "line 5 has '#N/A' under y"),
        (lambda text: with_cell(text, 5, 0, "#DIV/0!"), "line 5 has '#DIV/0!' under x"),
        (lambda text: with_cell(text, 31, 10, ""), "line 31 has nothing under opacity"),
        (lambda text: with_cell(text, 5, 1, '"1,234.5"'), "line 5 has '1,234.5'"),
        (lambda text: with_cell(text, 5, 1, "1,5"), "line 5 has more cells"),
        (lambda text: text[: text.rindex(",")], "line 31 has 22 cells"),
        (lambda text: text.partition("\n")[2], "no header line"),
        (lambda text: text.replace("rot_3", "rot_2"), "rot_2 twice"),
        (lambda text: text.replace("f_rest_8", "other"), "8 f_rest columns"),
        (lambda text: with_column(text, "höhe", "1").encode("cp1252"), "'höhe' in Windows-1252"),
        (lambda text: text + "1\n" * 100_000, "far too short"),
        (lambda text: "x,y,z,red,green,blue\n1,2,3,4,5,6\n", "point cloud"),
    ],
)
def test_a_wrong_file_is_refused_with_its_line(change, message):
    with pytest.raises(FormatError, match=message):
        read(change(text_of(SOURCE)))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_any_unicode_encoding_gives_the_same_scene(encoding):
    back = splatpack.read(with_column(text_of(SOURCE), "höhe", "7").encode(encoding))
    assert_identical(back, SOURCE)
    assert (back.extras["höhe"] == 7).all()


def test_a_legacy_encoding_does_no_harm_in_what_is_not_kept():
    text = "Scène\n" + with_column(text_of(SOURCE), "matériau", "béton")
    assert_identical(read(text.encode("cp1252")), SOURCE)
