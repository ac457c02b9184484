"""The cheap part of scripts/check_install.py: this borrows the dependencies, and needs no index."""

import sysconfig
import venv
import zipfile

from tests.release.stranger import Stranger, build_wheel
from tests.support.servers import CHECKOUT


def test_the_wheel_works_outside_the_checkout_and_beside_a_users_packages(tmp_path):
    environment = tmp_path / "venv"
    venv.create(environment, symlinks=True)
    [packages] = environment.glob("lib/*/site-packages")
    with zipfile.ZipFile(build_wheel(tmp_path)) as wheel:
        wheel.extractall(packages)
    # A folder named this way does not run its own .pth files, of which one leads to the checkout.
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    [entry_points] = packages.glob("scrapy_fleet-*/entry_points.txt")
    assert "fleet = crawler.cli:main" in entry_points.read_text()
    script = environment / "bin/fleet"
    script.write_text(f"#!{environment}/bin/python\nfrom crawler.cli import main\nmain()\n")
    script.chmod(0o755)

    data = [f for f in (CHECKOUT / "crawler").rglob("*.*") if f.suffix not in {".py", ".pyc"}]
    assert data and all((packages / file.relative_to(CHECKOUT)).exists() for file in data)
    stranger = Stranger(environment, tmp_path / "home")
    stranger.seeds_crawls_and_exports()
    stranger.runs_own_spiders_and_pipelines()
