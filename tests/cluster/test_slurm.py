import json

import pytest
from safetensors.numpy import load_file
from support.model_commands import COMMANDS, check_command, write_workspace
from support.processes import has_ended
from support.slurm import Job, two_node_slurm, wait_until
from support.tiny import TINY

pytestmark = pytest.mark.slow

# Long enough that a signal sent after the first checkpoint finds the run still going.
SETTINGS = [*TINY, "train.steps_per_epoch=40", "train.checkpoint_minutes=0.005"]


@pytest.fixture(scope="module")
def slurm():
    with two_node_slurm() as cluster:
        yield cluster


class Training(Job):
    def __init__(self, slurm, script, folder, *settings):
        folder.mkdir(exist_ok=True)
        self.out = folder / 'my "run" $HOME'
        super().__init__(slurm, script, folder, "--out", self.out.name, *SETTINGS, *settings)

    def wait_for_a_checkpoint(self):
        wait_until(lambda: any(self.out.glob("checkpoints/step-*")) or self.has_ended(), self.log)
        assert not self.has_ended(), self.log()

    def warn(self):
        """Send the time limit's warning, and return the processes that the job had then."""
        self.wait_for_a_checkpoint()
        processes = self.slurm.processes(self.id)
        self.slurm.run("scancel", "--batch", "--signal=USR1", self.id)
        return processes

    def check_resumed(self, old_processes):
        self.wait_for("COMPLETED", restarts=1)
        for words in "2 x cpu", "Stopped and saved", "Resuming":
            assert words in self.log()
        lines = (self.out / "metrics.jsonl").read_text().splitlines()
        assert [json.loads(line)["epoch"] for line in lines] == [1, 2]
        assert len(old_processes) > 2
        assert [process for process in old_processes if not has_ended(process)] == []

    def weights(self):
        return {name: w.tobytes() for name, w in load_file(self.out / "model.safetensors").items()}


def test_of_two_jobs_side_by_side_the_warned_one_requeues_and_the_cancelled_saves(slurm, tmp_path):
    warned = Training(slurm, "deepspeed.sbatch", tmp_path / "a b")
    cancelled = Training(slurm, "deepspeed.sbatch", tmp_path / "c", "train.epochs=1000")
    processes = warned.warn()
    cancelled.wait_for_a_checkpoint()
    slurm.run("scancel", cancelled.id)
    warned.check_resumed(processes)
    cancelled.wait_for("CANCELLED", restarts=0)
    assert "Stopped and saved" in cancelled.log()


def test_a_mistake_fails_the_job_and_is_not_retried(slurm, tmp_path):
    job = Training(slurm, "deepspeed.sbatch", tmp_path, "train.epoch=3")
    job.wait_for("FAILED", restarts=0)
    assert "train.epoch" in job.log()


def test_a_warned_ray_job_requeues_and_ends_on_the_weights_of_an_undisturbed_srun(slurm, tmp_path):
    job = Training(slurm, "ray.sbatch", tmp_path / "a b")
    undisturbed = Training(slurm, "deepspeed.sbatch", tmp_path / "c")
    job.check_resumed(job.warn())
    undisturbed.wait_for("COMPLETED", restarts=0)
    assert job.weights() == undisturbed.weights()


def test_both_scripts_run_a_finished_model(slurm, tmp_path):
    write_workspace(tmp_path)
    for script, name in [
        *(("deepspeed.sbatch", name) for name in COMMANDS),
        ("ray.sbatch", "embed"),
    ]:
        job = Job(slurm, script, tmp_path, *COMMANDS[name])
        job.wait_for("COMPLETED", restarts=0)
        check_command(name, tmp_path, job.log())
