from pathlib import Path

import numpy as np
import pytest

from dist_reid.commands.outputs import check_output
from dist_reid.data.tables import write_table
from dist_reid.errors import UserError


@pytest.mark.parametrize("suffix", [".csv", ".html", ".npz", ".onnx", ".json", ".png"])
def test_a_file_of_the_users_is_kept_and_an_empty_one_is_not(tmp_path, suffix):
    out = tmp_path / f"mine{suffix}"
    out.write_text("path,cluster\na.jpg,1\n")
    with pytest.raises(UserError, match="so it is kept"):
        check_output(out, suffix)
    out.write_text("")
    check_output(out, suffix)


def test_a_table_is_replaced_only_by_the_command_that_wrote_it(tmp_path):
    out = tmp_path / "out.csv"
    write_table(out, ["path", "identity", "probability"], [("a.jpg", 'Jo "B"', 1e-7)])
    check_output(out, ".csv", command="identify")
    with pytest.raises(UserError, match="dist-reid cluster"):
        check_output(out, ".csv", command="cluster")


def test_answered_questions_are_kept(tmp_path):
    out = tmp_path / "out.csv"
    write_table(out, ["a", "b"], [("1.jpg", "2.jpg")])
    check_output(out, ".csv", command="review")
    write_table(out, ["a", "b", "same"], [("1.jpg", "2.jpg", "yes")])
    with pytest.raises(UserError, match="kept"):
        check_output(out, ".csv", command="review")


def test_only_embeddings_from_embed_are_replaced(tmp_path):
    check_output(Path(__file__).parents[1] / "released/0.1.0/embeddings.npz", ".npz")
    np.savez(tmp_path / "mine.npz", embeddings=np.ones(2))
    with pytest.raises(UserError, match="kept"):
        check_output(tmp_path / "mine.npz", ".npz")
