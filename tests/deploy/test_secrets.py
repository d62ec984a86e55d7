import shutil
import subprocess
from pathlib import Path

DOCKER = Path(__file__).parents[2] / "docker"


def up(folder):
    """Runs a copy of docker/up with a Compose command that does nothing, and returns what it printed."""
    shutil.copytree(DOCKER, folder, ignore=shutil.ignore_patterns(".env"), dirs_exist_ok=True)
    command = ["env", "COMPOSE=true", folder / "up"]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def secrets_in(folder):
    return dict(line.split("=") for line in (folder / ".env").read_text().splitlines())


def test_each_deployment_gets_its_own_private_secrets(tmp_path):
    printed = up(tmp_path / "a") + up(tmp_path / "b")
    values = [*secrets_in(tmp_path / "a").values(), *secrets_in(tmp_path / "b").values()]
    assert len(set(values)) == 6
    assert all(len(bytes.fromhex(value)) == 32 and value not in printed for value in values)
    assert (tmp_path / "a/.env").stat().st_mode & 0o777 == 0o600


def test_a_second_start_keeps_the_secrets(tmp_path):
    up(tmp_path)
    first = secrets_in(tmp_path)
    up(tmp_path)
    assert secrets_in(tmp_path) == first


def test_the_printed_line_exports_the_first_key(tmp_path):
    folder = tmp_path / "with space"
    folder.mkdir()
    (folder / ".env").write_text("GRAPHKILN_API_KEYS=new,old\n")
    script = up(folder).splitlines()[-1] + "; printenv GRAPHKILN_API_KEY"
    assert subprocess.check_output(["bash", "-c", script], text=True) == "new\n"
