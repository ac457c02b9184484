import contextlib
import copy
import http.client
import json
import ssl
from pathlib import Path

import pytest
import yaml

from tests.deploy.manifests import manifests, of_kind, pod_specs
from tests.support.servers import Certificates, Server, free_port, program
from tests.support.wait import wait_for

KEDA = yaml.safe_load(Path(__file__).with_name("keda.yaml").read_text())


class Etcd(Server):
    def command(self):
        self.url, peer = f"http://{self.host}:{self.port}", f"http://{self.host}:{free_port()}"
        return [
            program("etcd"),
            "--unsafe-no-fsync",
            f"--listen-client-urls={self.url}",
            f"--advertise-client-urls={self.url}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
        ]


class ApiServer(Server):
    def __init__(self, directory, etcd):
        super().__init__(directory)
        self.etcd, self.tls = etcd, Certificates(self.directory)
        (self.directory / "tokens.csv").write_text("token,tester,1,system:masters\n")

    stop = Server.kill

    def command(self):
        return [
            program("kube-apiserver"),
            f"--etcd-servers={self.etcd.url}",
            f"--bind-address={self.host}",
            f"--advertise-address={self.host}",
            f"--secure-port={self.port}",
            f"--tls-cert-file={self.tls.certificate}",
            f"--tls-private-key-file={self.tls.key}",
            f"--service-account-key-file={self.tls.key}",
            f"--service-account-signing-key-file={self.tls.key}",
            "--service-account-issuer=https://localhost",
            "--service-cluster-ip-range=10.0.0.0/24",
            "--endpoint-reconciler-type=none",
            "--token-auth-file=tokens.csv",
        ]

    def ask(self, path, body=None):
        """The status, the text and any warnings."""
        trust = ssl.create_default_context(cafile=self.tls.authority)
        connection = http.client.HTTPSConnection(self.host, self.port, timeout=60, context=trust)
        headers = {"Authorization": "Bearer token", "Content-Type": "application/json"}
        with contextlib.closing(connection):
            connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
            response = connection.getresponse()
            return response.status, response.read().decode(), response.headers.get_all("Warning")

    def ready(self):
        return super().ready() and self.ask("/readyz")[0] == 200

    def create(self, manifest, dry_run=True):
        version, namespace = manifest["apiVersion"], manifest["metadata"].get("namespace")
        path = f"/apis/{version}" if "/" in version else f"/api/{version}"
        path += f"/namespaces/{namespace}" if namespace else ""
        path += f"/{manifest['kind'].lower()}s?fieldValidation=Strict"
        return self.ask(path + "&dryRun=All" * dry_run, manifest)


def definition(kind, spec):
    schema = {"type": "object", "properties": {"spec": {"type": "object", **spec}}}
    version = {"name": "v1alpha1", "served": True, "storage": True}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{kind.lower()}s.keda.sh"},
        "spec": {
            "group": "keda.sh",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": f"{kind.lower()}s"},
            "versions": [version | {"schema": {"openAPIV3Schema": schema}}],
        },
    }


@pytest.fixture
def api(tmp_path):
    with Etcd(tmp_path / "etcd") as etcd, ApiServer(tmp_path / "api", etcd) as api:
        for kind, spec in KEDA["kinds"].items():
            assert api.create(definition(kind, spec), dry_run=False)[0] == 201
        for kind in KEDA["kinds"]:
            wait_for(lambda k=kind: api.ask(f"/apis/keda.sh/v1alpha1/{k.lower()}s")[0] == 200)
        yield api


def test_a_real_api_server_accepts_every_manifest_without_a_warning(api):
    for manifest in manifests():
        status, text, warnings = api.create(manifest, dry_run=manifest["kind"] != "Namespace")
        assert (status, warnings) == (201, None), text

    # The same check does notice a mistake, in KEDA's kinds and in a pod's security too.
    scaler = copy.deepcopy(of_kind("ScaledObject")["http"])
    scaler["spec"]["coolDownPeriod"] = 1
    assert "unknown field" in api.create(scaler)[1]
    deployment = copy.deepcopy(of_kind("Deployment")["http"])
    del deployment["spec"]["template"]["spec"]["securityContext"]
    assert "PodSecurity" in api.create(deployment)[2][0]


def test_each_trigger_has_the_fields_of_its_scaler():
    for scaled in of_kind("ScaledObject").values():
        assert (
            "replicas"
            not in of_kind("Deployment")[scaled["spec"]["scaleTargetRef"]["name"]]["spec"]
        )
        for trigger in scaled["spec"]["triggers"]:
            given, known = set(trigger["metadata"]), KEDA["scalers"][trigger["type"]]
            if reference := trigger.get("authenticationRef"):
                secrets = of_kind("TriggerAuthentication")[reference["name"]]["spec"]
                given |= {one["parameter"] for one in secrets["secretTargetRef"]}
            assert set(known["required"]) <= given <= {*known["required"], *known["optional"]}


def test_every_pod_has_limits_and_every_probe_a_port():
    for name, pod in pod_specs().items():
        (container,) = pod["containers"]
        assert container["resources"]["limits"].keys() == {"cpu", "memory"}
        if name != "plan":
            ports = {port["name"] for port in container["ports"]}
            assert {
                container[p]["httpGet"]["port"] for p in ("livenessProbe", "readinessProbe")
            } <= ports
