"""The manifests as kustomize builds them."""

import functools
import subprocess

import yaml

from tests.support.prometheus import DEPLOY
from tests.support.servers import program


@functools.cache
def manifests() -> list[dict]:
    built = subprocess.check_output([program("kustomize"), "build", DEPLOY / "kubernetes"])
    return list(yaml.safe_load_all(built))


def of_kind(kind: str) -> dict[str, dict]:
    return {one["metadata"]["name"]: one for one in manifests() if one["kind"] == kind}


def pod_specs() -> dict[str, dict]:
    """Of the Deployments and the CronJob, by name."""
    specs = {name: one["spec"] for name, one in of_kind("Deployment").items()}
    specs |= {name: one["spec"]["jobTemplate"]["spec"] for name, one in of_kind("CronJob").items()}
    return {name: spec["template"]["spec"] for name, spec in specs.items()}
