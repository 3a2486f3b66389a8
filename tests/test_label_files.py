"""Labels in a CSV, and the names of folders to sort into."""

import hypothesis
import pytest
from hypothesis import strategies

from fscil_jax.data import label_files, sorting
from fscil_jax.errors import UserError


@pytest.fixture
def read(tmp_path, monkeypatch):
    (tmp_path / "set/in").mkdir(parents=True)
    for name in ("a, b.jpg", "é.jpg"):
        (tmp_path / "set/in" / name).touch()
    monkeypatch.chdir(tmp_path)

    def classes(content):
        file = tmp_path / "set/labels.csv"
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        found = label_files.classes_in(file)
        return {name: [path.rpartition("set/")[2] for path in found[name]] for name in found}

    return classes


@pytest.mark.parametrize(
    "content",
    [
        'path,label\n"in/a, b.jpg",=x\nin/é.jpg,猫\n',
        '\ufeffFile name,Class\r\n"in/a, b.jpg",=x\r\nin/é.jpg,猫\r\n,\r\n',
        "in/a, b.jpg;=x\rin/é.jpg;猫",
        "sep=;\nBild;Art;;\nin\\a, b.jpg;'=x;;\nin\\e\u0301.jpg; 猫 ;;\n",
        "label\tpath\n=x\tin/a, b.jpg\n猫\tin/é.jpg\n".encode("utf-16"),
        ',image,notes,label\n0,"in/a, b.jpg",,=x\n1,in/é.jpg,"two\nlines",猫\n2,in/later.jpg\n',
        'path,label,score\n"set/in/a, b.jpg",\'=x,0.5\nset/in/é.jpg,猫,0.7\n',
    ],
    ids=["clean", "Excel", "no titles", "German", "UTF-16", "pandas", "predict's"],
)
def test_a_csv_as_people_save_it(read, content):
    assert read(content) == {"=x": ["in/a, b.jpg"], "猫": ["in/é.jpg"]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "a column of paths and one of labels"),
        ("in/é.jpg\n", "a column of paths and one of labels"),
        ("path,label\n", "labels no image"),
        ("path,label\nin/é.jpg,x\n,y\n", "a row of 'y' without a path"),
        ("in/é.jpg,x,y\n", 'give it the title "label"'),
        ("in/é.jpg,crème\n".encode("cp1252"), "save it as CSV UTF-8"),
        ('path,label,note\nin/é.jpg,x,"big\nin/é.jpg,y,\n', "line 2 of .* has a stray quote"),
        ("in/e,x\nin/é.jpg,y\n", "do not exist: .*set/in/e$"),
        (b"PK\x03\x04\0\0", "save it as CSV UTF-8"),
    ],
)
def test_a_bad_csv(read, content, message):
    with pytest.raises(UserError, match=message):
        read(content)


@hypothesis.given(strategies.sets(strategies.text("./\\%2EF a\0", min_size=1, max_size=4)))
def test_each_class_gets_one_folder_of_its_own(labels):
    labels |= {None, "none of these", "..", "%2E%2E", "NUL", "猫" * 200, "猫" * 201}
    names = {sorting.folder_name(label) for label in labels}
    assert len(names) == len(labels)
    assert not any(n[0] == "." or {*n} & {*"/\\\0"} or len(n.encode()) > 255 for n in names)
