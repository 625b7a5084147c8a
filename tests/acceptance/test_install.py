"""The wheel works when it is installed outside the checkout."""

import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

from tests.support.image_factory import write_photos

REPOSITORY_ROOT = Path(__file__).resolve().parents[2]


def test_installed_wheel_indexes_and_searches_with_default_preset(tmp_path):
    venv.create(tmp_path / "env")
    scripts = tmp_path / "env" / "bin"
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, REPOSITORY_ROOT], check=True)
    subprocess.run([*pip, "--python", scripts / "python", "install", "--no-deps", *tmp_path.glob("*.whl")], check=True)
    # Dependencies come from the current environment. Its .pth files, and so its editable Lookalike, are not loaded.
    site_packages = next((tmp_path / "env").glob("lib/*/site-packages"))
    (site_packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))

    def run_installed_cli(*arguments):
        environment = os.environ | {"LOOKALIKE_HOME": str(tmp_path / "home")}
        process = subprocess.run(
            [scripts / "lookalike", *arguments], cwd=tmp_path, env=environment, capture_output=True
        )
        assert process.returncode == 0, process.stderr.decode()
        return process.stdout.decode()

    write_photos(tmp_path / "photos", range(3))
    assert "Indexed 3 images" in run_installed_cli("index", "photos")
    assert (
        run_installed_cli("search", "photos/0001.jpg", "--html", "sheet.html")
        .splitlines()[1]
        .endswith("photos/0001.jpg")
    )
    assert (tmp_path / "sheet.html").read_text().count("<img") == 4  # The query and 3 results.
    assert (site_packages / "lookalike_api" / "py.typed").exists()
    assert (site_packages / "lookalike_api" / "static" / "index.html").exists()
