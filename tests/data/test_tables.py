"""Every sheet and row of a table is used or named, and its labels reach the images that they were written for."""

import csv
import shutil
from pathlib import Path

import openpyxl
import pytest
from generators import png, scene

from ecdm_jax import InputError
from ecdm_jax.concepts import Vocabulary
from ecdm_jax.config import Folder
from ecdm_jax.data.datasets.label_tables import LabelTable
from ecdm_jax.data.datasets.sources import load_dataset
from ecdm_jax.data.tables.columns import read_concepts
from ecdm_jax.data.tables.reading import read_table


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def workbook(path, **sheets):
    book = openpyxl.Workbook()  # its first sheet stays empty
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return Path(path)


def test_every_sheet_is_used_or_named():
    path = workbook(
        "x.xlsx",
        Cover=[["Our targets"]],
        A=[["class", "concept", "rate"], ["nurse", "a hat", 1]],
        Unfilled=[["class", "concept", "rate"]],
        B=[["Pilots"], [], ["Concept", "Class", "low"], ["a cap", "pilot", 0.5]],
    )
    table = read_table(path, ["concept"])
    assert table.columns == {
        "class": ["nurse", "pilot"],
        "concept": ["a hat", "a cap"],
        "rate": ["1", ""],
        "low": ["", "0.5"],
    }
    assert table.place(1) == "x.xlsx, sheet 'B', row 4"
    assert str(table.only([1]).error(0, "low", "too high.")) == "x.xlsx, sheet 'B', row 4, column 'low': too high."
    above, cover = table.notes
    assert "sheet 'B', row 1 has 'Pilots'" in above
    assert "sheet 'Cover' is not used" in cover


def test_a_mistake_on_a_later_sheet_names_it():
    path = workbook("x.xlsx", A=[["image", "hat"], ["a.png", 1]], B=[["image", "hat"], ["b.png", 1, "stray"]])
    with pytest.raises(InputError, match="sheet 'B', row 2, column 3"):
        read_table(path, ["image"])


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("concept,rate\na hat,1\n", None),
        (",concept,rate\n0,a hat,1\n", None),
        ("a cap,0\nconcept,rate\na hat,1\n", "x.csv, row 1 has 'a cap, 0'"),
        (",concept,rate\nnurse,a hat,1\n", "x.csv, row 2 has 'nurse'"),
    ],
)
def test_cells_outside_the_table_are_named(text, named):
    Path("x.csv").write_text(text)
    table = read_table(Path("x.csv"), ["concept"])
    assert table.columns == {"concept": ["a hat"], "rate": ["1"]}
    assert [note.partition(": ")[2] for note in table.notes] == ([f"{named}."] if named else [])


def test_training_reads_every_sheet_of_images_and_names_a_list_of_classes():
    rows = [[png(scene(seed), Path(f"{seed}.png")).name, "jay", seed % 2] for seed in range(30)]
    header = ["image", "class", "red"]
    workbook(
        "labels.xlsx", Legend=[["class", "latin"], ["jay", "Garrulus"]], A=[header, *rows[:9]], B=[header, *rows[9:]]
    )
    dataset = load_dataset(Folder(path="."))
    assert len(dataset.pictures) == 30
    assert "sheet 'Legend' is not used" in " ".join(dataset.notes)


def pictures(folder, first_seed):
    return {png(scene(first_seed + index), Path(folder, f"{index:03d}.png")).resolve() for index in range(4)}


def labelled(table, *folders, above=""):
    Path(table).parent.mkdir(exist_ok=True)
    Path(table).write_text("image,hat\n" + "".join(f"{above}{index:03d}.png,{index % 2}\n" for index in range(4)))
    return set(LabelTable.read(Path(table), Vocabulary(())).rows([Path(folder) for folder in folders]))


def test_bare_names_mean_the_pictures_beside_the_table():
    theirs = pictures("A", 0)
    pictures("B", 10)
    assert labelled("A/labels.csv", "B") == theirs


@pytest.mark.parametrize("table", ["labels.csv", "tables/labels.csv"])
@pytest.mark.parametrize("folder", ["B", "B/hats"])
def test_bare_names_may_mean_the_only_pictures_that_have_them(table, folder):
    ours = pictures(folder, 0)
    shutil.copytree("B", "backup")
    assert labelled(table, "B") == ours


@pytest.mark.parametrize(
    ("table", "written_for", "read", "above"),
    [
        ("labels.csv", "A", ["B"], ""),
        ("labels.csv", "A", ["B"], "/home/someone/A/"),
        ("A/labels.csv", "A/images", ["B"], ""),
        ("tables/labels.csv", "A", ["B", "A"], ""),
    ],
)
def test_bare_names_that_fit_two_folders_are_refused(table, written_for, read, above):
    pictures(written_for, 0)
    pictures("B", 10)
    with pytest.raises(InputError, match=r"fits both .*B/000\.png and .*A/.*written for another folder"):
        labelled(table, *read, above=above)


def test_a_missing_picture_does_not_move_the_labels_to_another_folder():
    max(pictures("A", 0)).unlink()
    pictures("B", 10)
    with pytest.raises(InputError, match="written for another folder"):
        labelled("A/labels.csv", "B")


def test_longer_paths_start_from_the_folder_that_is_read_and_a_doubt_is_named(caplog):
    pictures("A/jay", 0)
    ours = pictures("B/jay", 10)
    assert labelled("labels.csv", "B", above="jay/") == ours
    assert "written for another folder" in caplog.text


@pytest.mark.parametrize("cell", ["['red', 'round']", "['red' 'round']", '["red","round"]', "{red, round}"])
def test_a_list_in_a_cell_gives_its_items(tmp_path, cell):
    with (tmp_path / "tags.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["image", "tags"], ["a.png", cell], ["b.png", "['red']"], ["c.png", "[]"]])
    vocabulary, labels, _ = read_concepts(read_table(tmp_path / "tags.csv", ["image"]), ["tags"], True, ())
    assert vocabulary.concepts == ("red tags", "round tags")
    assert labels.values.tolist() == [[1, 1], [1, 0], [0, 0]]
    assert labels.known.all()
