"""docs/video.md on generated videos. Its two `yolo` commands are not run."""

from pathlib import Path

import numpy as np
import onnxruntime
import yaml
from PIL import Image
from support.footage import write_video
from test_docs import ROOT, commands, is_shell, run_command, tokens

from dist_reid import Encoder, api, load_config
from dist_reid.data.demo import figures
from dist_reid.recipes import override

PEOPLE, AT_ONCE, FRAMES = 8, 4, 12
WIDTH, HEIGHT = 48, 96  # of a box


def film(camera, order, people):
    """People walk by in groups. Its boxes are as `yolo track save_txt save_conf` writes them."""
    size = (WIDTH * (AT_ONCE + 2), HEIGHT)
    for frame in range(FRAMES * len(order) // AT_ONCE):
        scene, lines = Image.new("RGB", size, "grey"), []
        group, step = divmod(frame, FRAMES)
        for place in range(AT_ONCE):
            track, left = group * AT_ONCE + place, place * WIDTH + 6 * step
            figure = Image.new("RGB", (WIDTH, HEIGHT), "grey")
            figures.draw_person(figure, people[order[track]], (0, 0), 0.96, step / FRAMES)
            scene.paste(figure, (left, 0))
            lines.append(f"0 {(left + WIDTH / 2) / size[0]} 0.5 {WIDTH / size[0]} 1 0.9 {track}\n")
        Path(f"boxes/labels/{camera}_{frame + 1}.txt").write_text("".join(lines))
        yield np.asarray(scene)


def test_videos_become_a_trackers_model_and_one_id_across_cameras(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("boxes/labels").mkdir(parents=True)
    rng, fit = np.random.default_rng(0), api.fit
    people = figures.invent_people(PEOPLE, rng)
    orders = {camera: rng.permutation(PEOPLE) for camera in ("gate", "yard_2")}
    for camera, order in orders.items():
        write_video(Path(f"videos/{camera}.mp4"), film(camera, order, people), rate=10)

    def fit_briefly(config, *arguments, **options):
        tiny = load_config("demo").model.model_dump(include={"backbone", "options", "weights"})
        changes = {"model": tiny | {"input_size": (64, 32)}, "device": "cpu"}
        changes["train"] = {"epochs": 1, "steps_per_epoch": 3, "batch_size": 16}
        return fit(override(config, changes), *arguments, **options)

    monkeypatch.setattr(api, "fit", fit_briefly)
    names, lines = {}, []
    for block in tokens(ROOT / "docs" / "video.md", "fence"):
        if block.info == "python":
            exec(block.content, names)
        elif is_shell(block):
            for program, *arguments in commands(block.content):
                lines.append(arguments)
                if program == "dist-reid":
                    run_command(arguments)

    joined = names["joined"]
    assert len(joined) == 2 * PEOPLE * FRAMES
    truth = np.array([orders[row.camera][row.track] for row in joined.itertuples()])
    found = joined["cluster"].to_numpy()
    np.testing.assert_array_equal(found[:, None] == found, truth[:, None] == truth)

    # The fifth command's configuration leads to a model that ranks as the run does.
    (file,) = (word.removeprefix("tracker=") for word in lines[4] if word.startswith("tracker="))
    session = onnxruntime.InferenceSession(yaml.safe_load(Path(file).read_text())["model"])
    height, width = session.get_inputs()[0].shape[2:]
    crops = joined.drop_duplicates(["camera", "track"]).sort_values(["camera", "cluster"])["path"]
    images = [Image.open(f"video-crops/{path}").resize((width, height)) for path in crops]
    (rows,) = session.run(None, {"images": np.float32(images).transpose(0, 3, 1, 2) / 255})
    for embeddings in rows, Encoder.load("runs/video")(images):
        assert (embeddings[:PEOPLE] @ embeddings[PEOPLE:].T).argmax(1).tolist() == [*range(PEOPLE)]
