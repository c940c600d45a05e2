import pytest

from dist_reid import UserError
from dist_reid.labelling.answers import answers_about, read_answers

PATHS = ["day/a.jpg", "day/=b.jpg", "night/a.jpg", "caf\u00e9.jpg"]


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "answers.csv").write_text(text, encoding)
    return [
        answer[:3] for answer in answers_about(PATHS, read_answers(str(tmp_path / "answers.csv")))
    ]


@pytest.mark.parametrize(
    "text",
    [
        "a,b,same\nday/a.jpg,day/=b.jpg,yes\nnight/a.jpg,caf\u00e9.jpg,no\n",
        "My answers\n\nSame;B;A\r\nTRUE;./=b.jpg;day\\a.jpg\r\n;;\r\n0;cafe\u0301.jpg;night/a.jpg",
        "a,b,same\ncrops/day/a.jpg,=b.jpg, Y\na,b,same\nnight/a.jpg,caf\u00e9.jpg,different\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_answers_as_people_save_them(tmp_path, text, encoding):
    assert read(tmp_path, text, encoding) == [(0, 1, True), (2, 3, False)]


def test_a_path_that_fits_no_image_or_two_is_counted_and_never_guessed(tmp_path, capsys):
    text = "a,b,same\na.jpg,=b.jpg,yes\ngone.jpg,=b.jpg,no\nday/a.jpg,=b.jpg,unsure\n"
    assert read(tmp_path, text) == [(0, 1, None)]
    assert "Leaving out 2 answers" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\nday/a.jpg,=b.jpg\n", "no column named same"),
        ("a,b,same\nday/a.jpg,=b.jpg,probably\n", "line 2: same is 'probably'"),
        ("a,b,same\nday/a.jpg,,yes\n", "line 2: a path is missing"),
        ("a,b,same\nx.jpg,y.jpg,yes\n", "No answer .* is about these images"),
    ],
)
def test_mistakes_are_named(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, text)
