import time

import torch

from digitus.keypoints.training.threads import ThreadTuner


def test_a_core_is_given_up_while_another_program_has_it_and_taken_back_after(monkeypatch):
    state = {"threads": 2, "wall": 0.0, "cpu": 0.0}
    monkeypatch.setattr(time, "monotonic", lambda: state["wall"])
    monkeypatch.setattr(time, "process_time", lambda: state["cpu"])
    monkeypatch.setattr(torch, "get_num_threads", lambda: state["threads"])
    monkeypatch.setattr(torch, "set_num_threads", lambda count: state.update(threads=count))
    tuner = ThreadTuner()

    def steps_in_a_minute(two_threads):
        steps, end = 0, state["wall"] + 60
        while state["wall"] < end:
            seconds, cores = two_threads if state["threads"] == 2 else (0.1, 1)
            state.update(wall=state["wall"] + seconds, cpu=state["cpu"] + seconds * cores)
            tuner.stepped()
            steps += 1
        return steps

    assert steps_in_a_minute((0.06, 2)) >= 1000
    assert steps_in_a_minute((0.5, 1.3)) > 500  # 120 if both threads were kept
    assert steps_in_a_minute((0.06, 2)) > 850
    assert steps_in_a_minute((0.07, 1.4)) > 820  # waiting for a disk, where fewer threads are no help
