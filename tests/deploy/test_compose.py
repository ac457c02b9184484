import json
import re
import subprocess
from pathlib import Path

import pytest

from tests.support.prometheus import DEPLOY
from tests.support.servers import CHECKOUT, program

#: As the docs tell a user to make them.
SECRETS = re.search(r"for name in ([^;]+);", (CHECKOUT / "docs/deployment.md").read_text())[1]
SECRETS = {name: f"secret-{name}" for name in SECRETS.replace("\\", "").split()}


def compose_config(environment):
    command = [program("docker-compose"), "-f", DEPLOY / "compose.yaml", "--env-file", "/dev/null"]
    command += ["--profile", "*", "config", "--format", "json"]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_compose_is_valid_and_publishes_only_what_has_a_password():
    result = compose_config(SECRETS | {"MORE_STORES": "postgresql://db"})
    assert (result.returncode, result.stderr) == (0, "")
    services = json.loads(result.stdout)["services"]
    published = {name: s["ports"][0]["host_ip"] for name, s in services.items() if "ports" in s}
    assert published == {"serve": "127.0.0.1", "grafana": "127.0.0.1"}
    assert {name for name, s in services.items() if "profiles" in s} == {
        "cli",
        "postgresql",
        "rabbitmq",
    }
    for name in ("worker", "browser"):
        assert services[name]["environment"]["FLEET_PUBLIC_ONLY"] == "true"
        assert services[name]["environment"]["FLEET_STORE"].endswith("=admin,postgresql://db")
    mounts = [v["source"] for s in services.values() for v in s["volumes"] if v["type"] == "bind"]
    assert all(Path(path).exists() for path in mounts if not path.endswith("docker.sock"))


def test_each_image_is_built_once_or_pinned():
    services = json.loads(compose_config(SECRETS).stdout)["services"].values()
    built = [service["image"] for service in services if "build" in service]
    assert sorted(built) == ["scrapy-fleet", "scrapy-fleet-browser"]
    for service in services:
        if service["image"] in built:
            assert service["pull_policy"] == "never"
        else:
            assert re.fullmatch(r"postgres:\d+\.\d+|[\w/]+:v?\d+\.\d+\.\d+", service["image"])


@pytest.mark.parametrize("missing", SECRETS)
def test_no_password_has_a_default(missing):
    result = compose_config(SECRETS | {missing: ""})
    assert result.returncode != 0
    assert missing in result.stderr
