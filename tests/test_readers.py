"""Tables and series as people save them."""

import h5py
import nibabel
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat

from brainnb import InputError
from brainnb.core.settings import read_settings
from brainnb.data.phenotypes import read_phenotypes
from brainnb.data.regions import ColumnMap, Regions, read_regions
from brainnb.data.series import read_series
from brainnb.data.tables import read_table
from brainnb.datasets.common import read_families

VALUES = np.random.default_rng(0).normal(size=(12, 4)).round(6)
NAMES = ["V1", "A 1", "M1", "S1"]


@given(
    separator=st.sampled_from("\t,;| "),
    decimal=st.sampled_from(".,"),
    header=st.sampled_from([False, True, NAMES, [17, 3, 1001, 8]]),
    index=st.booleans(),
    title=st.sampled_from(["", "Parcel means\n\n", "# made by a script, version 2\n"]),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
)
def test_text_series_read_the_same_however_they_are_saved(
    tmp_path_factory, separator, decimal, header, index, title, ending, encoding
):
    decimal = "." if separator == "," else decimal
    text = pd.DataFrame(VALUES).to_csv(sep=separator, decimal=decimal, header=header, index=index)
    path = tmp_path_factory.mktemp("text") / "bold.txt"
    path.write_bytes((title + text + "\n").replace("\n", ending).encode(encoding))
    series = read_series(path)
    np.testing.assert_array_equal(series.values, VALUES)
    assert header is not NAMES or list(series.header) == NAMES


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1.5,2.5\n3.5\n4.5,5.5\n", "line 2 has 1 values"),
        ("1.5,x,2.5\n3.5,1.0,2.0\n", "line 1, column 2: 'x'"),
        ("1.5,2.5\n,\n4.5,5.5\n", "line 2 has only separators"),
        ("987\t1,234\n1,001\t995\n", "decimals or thousands"),
        ("1,234.5\t2.5\n3.5\t4.5\n", "decimals or thousands"),
        ("frame,a\n0,1.5\n1,2.5\n2,0.5\n5,1.5\n", "line 5: column 1 counts the rows.* 2 to 5"),
        ("".join(f"{n % 20},0.5\n" for n in range(40)), "line 21: .* 19 to 0"),
        ("t,a\n0.1,1.5\n0.2,2.5\n0.9,0.5\n1.0,1.5\n", "time stamps `time`"),
        ('loudness\n1.5\n2.5\n""\n0.5\n3.5\n', "line 4 is blank"),
        ("0\n1.5\n2.5\n", "header or a value"),
        ("a,b\nc,d\n", "no rows of numbers"),
        ("", "is empty"),
        ("version https://git-lfs.github.com/spec/v1\n", "not downloaded"),
    ],
)
def test_ambiguous_or_broken_text_is_refused(tmp_path, text, message):
    (tmp_path / "bold.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_series(tmp_path / "bold.csv")


FRAME, IDS = pd.DataFrame(VALUES, columns=NAMES), ["1", "2", "4", "9"]


def saved_twice(path):
    FRAME.to_csv(path)
    pd.read_csv(path).to_csv(path)


def with_trailing_separators(path):
    np.savetxt(path, VALUES, "%.6f," * 4, header=",".join(NAMES), comments="")


@pytest.mark.parametrize(
    ("save", "header"),
    [
        (saved_twice, NAMES),
        (with_trailing_separators, NAMES),
        (lambda path: FRAME.assign(frame=range(12)).to_csv(path, index=False), NAMES),
        (lambda path: FRAME.to_csv(path, index_label=False), NAMES),  # as R does
        (lambda path: FRAME.set_axis(np.float64(IDS), axis=1).to_csv(path, index=False), IDS),
        (lambda path: FRAME.set_axis(IDS, axis=1).to_csv(path, index_label="frame"), IDS),
        (lambda path: np.savetxt(path, np.vstack([np.float64(IDS), VALUES])), IDS),
        (lambda path: np.savetxt(path, VALUES, header=" ".join(IDS)), IDS),
        (lambda path: np.savetxt(path, VALUES, header="TR is 2"), []),
    ],
)
def test_names_stay_on_their_columns_and_no_count_becomes_data(tmp_path, save, header):
    save(tmp_path / "bold.txt")
    series = read_series(tmp_path / "bold.txt")
    np.testing.assert_array_equal(series.values, VALUES)
    assert list(series.header) == header


@given(st.lists(st.floats(), min_size=2, max_size=60), st.sampled_from(["%r", "%.18e", "%.30f"]))
def test_plain_and_untidy_text_give_the_very_numbers_that_were_written(tmp_path_factory, x, form):
    path, lines = tmp_path_factory.mktemp("text") / "bold.csv", [f"{form % v},n/a\n" for v in x]
    for remark in ("", "# the end,\n"):
        path.write_text("".join(["V1,A1\n", *lines, remark]))
        np.testing.assert_array_equal(
            read_series(path).values, [[float(form % v), np.nan] for v in x]
        )


def test_a_repeated_header_of_numbers_is_not_a_frame(tmp_path):
    (tmp_path / "bold.csv").write_text(2 * pd.DataFrame(VALUES).to_csv(index=False))
    np.testing.assert_array_equal(read_series(tmp_path / "bold.csv").values, [*VALUES, *VALUES])


def test_rising_parcel_ids_above_whole_numbers_are_a_header(tmp_path):
    ids = [2, 4, 5, 7, 8, 10, 11, 12, 13, 17, 1001, 1002]
    counts = np.random.default_rng(0).integers(9000, 11000, (30, 12))
    pd.DataFrame(counts, columns=ids).to_csv(path := tmp_path / "bold.csv", index=False)
    assert read_series(path).header == tuple(map(str, ids))
    np.testing.assert_array_equal(read_series(path).values, counts)
    np.savetxt(path, np.sort(counts), "%d", ",")
    assert len(read_series(path).values) == 30


@pytest.mark.parametrize(
    ("rows", "volumes"),
    [
        ("01;0,5;1 200,5\n02;1;1 800", [1200.5, 1800]),
        ("01;0,5;1,25\n02;1;1,800", [1.25, 1.8]),
        ("01;1,2;0.500\n02;3,4;1.800", [0.5, 1.8]),
        ("01;0,5;950\n02;1;1.800", None),
        ("01;0.5;1.200,5\n02;1;1.800", None),
        ("01;0.5;1,25\n02;1;1,800", None),
    ],
)
def test_thousands_are_never_read_as_decimals(tmp_path, rows, volumes):
    (path := tmp_path / "traits.csv").write_text(f"subject;other;volume\n{rows}")
    if volumes:
        assert read_phenotypes(path).volume.tolist() == volumes
    else:
        with pytest.raises(InputError, match=r"line 3: volume '1.800' is ambiguous"):
            read_phenotypes(path)


def test_a_frame_that_equals_the_header_is_kept(tmp_path):
    faces = [[1, 0, 0], [0, 1, 2], [3, 0, 1], [0, 0, 0]]
    pd.DataFrame(faces).to_csv(tmp_path / "faces.csv", index=False)
    assert read_series(tmp_path / "faces.csv").values.tolist() == faces


def test_names_that_a_program_respelt_are_still_joined_by_name():
    table = Regions([f"7Networks_{name}" for name in ("LH_Vis_1", "LH_Cont_1", "RH_Vis_1")])
    for header in (["LH Cont 1", "LH Vis 1", "RH Vis 1"], [f"X{n}" for n in sorted(table.labels)]):
        columns = ColumnMap(table, [header], [3])
        assert (columns.place(header, (50, 3)).tolist(), columns.notes) == ([1, 0, 2], [])
    assert "same order" in ColumnMap(table, [list("abc")], [3]).notes[0]


def test_a_row_of_units_is_not_the_header(tmp_path):
    (tmp_path / "bold.csv").write_text("V1,A1,M1\na.u.,a.u.,a.u.\n1.5,2.5,0.5\n0.1,0.2,0.3\n")
    assert read_series(tmp_path / "bold.csv").header == ("V1", "A1", "M1")


def write_hdf5(path):
    with h5py.File(path, "w") as file:
        file["func/bold"], file["tr"] = VALUES, 2.0


def write_matlab_73(path):
    with h5py.File(path, "w", userblock_size=512) as file:
        file.create_dataset("ts", data=VALUES.T).attrs["MATLAB_class"] = b"double"
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def write_ptseries(path):
    axes = nibabel.cifti2.cifti2_axes
    vertices = [axes.BrainModelAxis.from_surface([n], 10, "CortexLeft") for n in range(4)]
    parcels = axes.ParcelsAxis.from_brain_models(list(zip(NAMES, vertices, strict=True)))
    nibabel.Cifti2Image(VALUES, (axes.SeriesAxis(0, 0.72, len(VALUES)), parcels)).to_filename(path)


WRITERS = {
    "a.npy": lambda path: np.save(path, np.asfortranarray(VALUES).astype(">f8")),
    "a.mat": lambda path: savemat(path, {"ts": VALUES, "tr": 2.0, "who": "someone"}),
    "b.mat": write_matlab_73,
    "a.h5": write_hdf5,
    "a.ptseries.nii": write_ptseries,
}


@pytest.mark.parametrize("name", WRITERS)
def test_binary_formats_read_whole_and_are_refused_when_cut_short(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    np.testing.assert_array_equal(read_series(path).values, VALUES)
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(InputError, match=f"{name} is truncated"):
        read_series(path)


def test_a_ptseries_gives_its_names_and_tr(tmp_path):
    write_ptseries(tmp_path / "a.ptseries.nii")
    series = read_series(tmp_path / "a.ptseries.nii")
    assert (list(series.header), series.tr) == (NAMES, 0.72)


def test_several_arrays_need_a_key_and_pickles_are_not_opened(tmp_path):
    savemat(tmp_path / "a.mat", {"raw": VALUES + 1, "clean": VALUES})
    with pytest.raises(InputError, match=r"a\.mat::NAME"):
        read_series(tmp_path / "a.mat")
    np.testing.assert_array_equal(read_series(tmp_path / "a.mat", "clean").values, VALUES)
    np.save(tmp_path / "a.npy", np.array([{}], object))
    with pytest.raises(InputError, match="not a plain array"):
        read_series(tmp_path / "a.npy")


def test_real_files_as_published(real_data):
    published = read_series(real_data / "song/published/fmri/sub-001/sitcomep2.mat").values
    np.testing.assert_allclose(
        published, np.load(real_data / "song/bold/sub-001/sitcomep2.npy"), rtol=1e-3, atol=1e-3
    )
    series = read_series(
        real_data / "cifti2-examples/Conte69.MyelinAndCorrThickness.32k_fs_LR.ptseries.nii"
    )
    assert series.values.shape == (2, len(series.header)) == (2, 54)
    assert read_regions(real_data / "song/parcels.tsv").networks.count("Vis") == 29


@pytest.mark.parametrize(
    "text",
    [
        "subject\ttr\n01\t1.5\nNone\tn/a\n",
        "\ufeffSubject;TR\r\n01;1,5\r\n;\r\nNone;\r\n",
        'The subject and tr of each run,,\n\n"SUBJECT", "tr",\r01 , 1.5,\rNone,NA,\r',
        "subject   tr\n# a remark\n01   1.5\nsubject   tr\nNone n/a\n",
        "sep=;\nparticipant_id;tr\n01;1.5\nNone;n/a",
    ],
)
def test_tables_read_the_same_however_they_are_saved(tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text.encode())
    rows = read_table(tmp_path / "t.csv", ["subject", "tr"], {"participant_id": "subject"})
    assert [(row.get("subject"), row.number("tr")) for row in rows] == [("01", 1.5), ("None", None)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"subject,tr\n01\n", "line 2: the row has 1 cells"),
        (b"subject,tr\n01,1,5\n", "line 2: the row has 3 cells"),
        (b"subject,TR,tr\n01,1,2\n", "two columns called tr"),
        (b"person,tr\n01,1\n", "no column called subject"),
        (b"subject,tr\n", "no rows"),
        (b'subject,tr,task\n01,1,"open\n02,1,x\n', "quote"),
        ("subject,tr\n01,1".encode("utf-16"), "not UTF-8"),
    ],
)
def test_broken_tables_are_refused(tmp_path, content, message):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_table(tmp_path / "t.csv", ["subject", "tr"])


def test_numbers_and_ids_as_spreadsheets_format_them(tmp_path):
    (path := tmp_path / "a.csv").write_text("id;x\n100206.0;1.207,25\n007;1'207.5\n1.5;-1 207,5\n")
    rows = read_table(path, ["id", "x"])
    assert [row.identifier("id") for row in rows] == ["100206", "007", "1.5"]
    assert [row.number("x") for row in rows] == [1207.25, 1207.5, -1207.5]
    path.write_text("onset;duration\n12,5;3,000\n")  # the first cell shows what the comma is
    assert read_table(path, ["duration"])[0].number("duration") == 3
    path.write_text("onset;duration\n12.5;3,000\n")
    with pytest.raises(InputError, match="ambiguous"):
        read_table(path, ["duration"])[0].number("duration")


def test_a_column_of_remarks_is_left_out_but_a_bad_cell_is_not(tmp_path):
    (path := tmp_path / "a.csv").write_text("a,b,notes\n1.5,2,checked\n0.5,4,\n3.5,1,moved\n")
    assert read_series(path).header == ("a", "b")
    path.write_text("a,b,c\n1.5,2,#DIV/0!\n0.5,4,2\n3.5,1,1\n")
    with pytest.raises(InputError, match="is not a number"):
        read_series(path)


def test_a_sorted_region_table_keeps_the_order_of_its_index(tmp_path):
    (tmp_path / "r.csv").write_text("index,name,network\n10,A,x\n2,B,n/a\n")
    assert read_regions(tmp_path / "r.csv") == Regions(("B", "A"), ("none", "x"), ("2", "10"))


def test_columns_are_joined_by_name_or_id_and_counting_headers_prove_nothing():
    columns = ColumnMap(Regions(list("ABCDE"), ids=list("12345")), [], [])
    assert columns.place(list("edba"), (50, 4)).tolist() == [4, 3, 1, 0]
    assert columns.place(list("1245"), (50, 4)).tolist() == [0, 1, 3, 4]
    for header, message in [
        ("1234", "has 4 columns"),
        ("ABCDX", "not regions"),
        ("AB", "only 2 of"),
    ]:
        with pytest.raises(InputError, match=message):
            columns.place(list(header), (50, len(header)))


def test_settings_come_from_the_nearest_file(tmp_path):
    (tmp_path / "below").mkdir()
    (tmp_path / "below/settings.ini").write_text("[another tool]\nx = 1\n")
    (tmp_path / "settings.ini").write_text(
        '\ufeff[BrainNB]\n  Results = "out 100%"  # here\ndevice: CUDA\n'
    )
    settings = read_settings(tmp_path / "below")
    assert (settings.results, settings.data, settings.device) == (
        tmp_path / "out 100%",
        tmp_path / "data",
        "cuda",
    )
    (tmp_path / "settings.ini").write_text("[brainnb]\nresult = out\n")
    with pytest.raises(InputError, match="Did you mean 'results'"):
        read_settings(tmp_path)


def test_a_subject_in_two_families_is_refused(tmp_path):
    (path := tmp_path / "families.csv").write_text("Subject,Family_ID\n1,a\n2,a\n1,a\n")
    assert read_families(path) == {"1": "a", "2": "a"}
    path.write_text("Subject,Family_ID\n1,a\n2,a\n1,b\n")
    with pytest.raises(InputError, match="line 4: 1 is in two families"):
        read_families(path)
