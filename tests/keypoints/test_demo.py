import numpy as np
from PIL import Image

from digitus.keypoints.diagnostics.drawing import colour_of
from digitus.keypoints.experiments import demo


def test_the_demo_trains_reports_and_draws_beside_an_earlier_demo(command, brief_training, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, value in {"TRAIN": 300, "TEST": 8, "SIDE": 64}.items():
        monkeypatch.setattr(demo, name, value)
    (tmp_path / "digitus-demo").mkdir()
    status, out, _ = command("demo")
    assert status == 0 and "Held out: RMSE" in out and "Calibrated 'top' with no board" in out
    picture = np.asarray(Image.open(tmp_path / "digitus-demo-2" / "predictions.png").convert("RGB"))
    assert (picture[:300] == colour_of(3)).all(-1).any()  # a mark, well above the key
    assert command("demo", "--out", "digitus-demo-2")[0] == 2
