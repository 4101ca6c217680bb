import csv
import json
import re
import shlex
import shutil
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from digitus.keypoints.training.steps import Stepper


@pytest.fixture
def sitting(root, command, tmp_path, monkeypatch):
    """Run all cells on a fresh machine whose Drive is `tmp_path / "drive"`. Give the downloads and the messages."""
    cells = json.loads((root / "examples" / "colab.ipynb").read_text())["cells"]
    machine = tmp_path / "content"

    def run():
        shutil.rmtree(machine, ignore_errors=True)
        machine.mkdir()
        monkeypatch.setenv("DIGITUS_CACHE", str(machine / "cache"))
        downloads, messages = [], []
        drive = SimpleNamespace(mount=lambda place: Path(place).symlink_to(tmp_path / "drive"))
        colab = SimpleNamespace(drive=drive, files=SimpleNamespace(download=downloads.append))
        monkeypatch.setitem(sys.modules, "google.colab", colab)

        def shell(line):
            program, *words = shlex.split(line)
            if program == "pip":
                assert Path(words[-1]).is_file()
                return
            status, out, error = command(*words)
            messages.append(out + error)
            if (program, status) != ("digitus", 0):
                raise ConnectionError(status, error)

        variables = {"shell": shell}
        for source in ("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"):
            source = re.sub(r"(?m)^[!%](.*)", r"shell(f'\1')", source)  # IPython fills in braces as an f-string does
            exec(source.replace("/content", str(machine)), variables)
        return downloads, "".join(messages)

    return run


def test_the_notebook_goes_on_after_a_disconnect_and_ends_with_the_submission(
    sitting, lazydata, brief_training, tmp_path
):
    home = tmp_path / "drive" / "MyDrive" / "digitus"
    shutil.make_archive(home / "course", "zip", lazydata.parent)
    (home / "digitus-0.1.0-py3-none-any.whl").touch()
    take = Stepper.take
    with pytest.MonkeyPatch.context() as patch, pytest.raises(ConnectionError, match="Stopped at 50%"):
        patch.setattr(Stepper, "take", lambda *given: (take(*given), signal.raise_signal(signal.SIGTERM)))
        sitting()

    (submission,), messages = sitting()
    assert "Going on from 50%" in messages and (home / "runs" / "first" / "report.html").exists()
    header, *rows = csv.reader(Path(submission).read_text().splitlines())
    assert header == ["ID", *(f"FINGER_POS_{number}" for number in range(1, 13))]
    assert [row[0] for row in rows] == ["90", "89", "88", "87"] and all(map(all, rows))
    assert "finished already" in sitting()[1]
