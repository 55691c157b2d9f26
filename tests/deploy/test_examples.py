"""The files in deploy/ agree with the settings and metrics, which their linters cannot check."""

import re
import tomllib

import pytest
import yaml

from cadnode.node.receiver.scp import Receiver
from cadnode.settings import ReceiverSettings, Settings
from cadnode.store import audit
from cadnode.store.data_directory import DataDirectory
from cadnode.store.database import Database
from tests.support.console import make_client
from tests.support.database import create_sqlite_database
from tests.support.peers import ROOT, find_free_port, run

DEPLOY = ROOT / "deploy"


@pytest.mark.parametrize("directory", [".", "compose", "kubernetes"])
def test_the_example_settings_are_valid(directory):
    settings = Settings(**tomllib.loads((DEPLOY / directory / "cadnode.toml").read_text()))
    assert settings.destinations[0].name == "pacs"


def test_the_settings_that_the_example_comments_out_are_valid_too():
    text = re.sub(r"^# (?=\w+ = |[\[\] ])", "", (DEPLOY / "cadnode.toml").read_text(), flags=re.MULTILINE)
    settings = Settings(**tomllib.loads(text))
    assert [destination.protocol for destination in settings.destinations] == ["dicom", "dicomweb", "hl7"]
    assert settings.get_source("archive").hours
    assert settings.receiver.is_silent("MAMMO2")


def read_service_options():
    return dict(re.findall(r"^(\w+)=(.*)", (DEPLOY / "cadnode.service").read_text(), flags=re.MULTILINE))


def read_container(role):
    deployments = yaml.safe_load_all((DEPLOY / "kubernetes" / "roles.yaml").read_text())
    [deployment] = [deployment for deployment in deployments if deployment["metadata"]["name"] == role]
    return deployment["spec"]["template"]["spec"]["containers"][0]


def test_private_devices_is_the_only_service_option_that_blocks_a_gpu():
    device_options = {"PrivateDevices", "ProtectClock", "DeviceAllow", "DevicePolicy", "RootImage", "ProcSubset"}
    assert device_options & set(read_service_options()) == {"PrivateDevices"}


def test_every_deployment_stops_its_old_pods_first():
    kustomization = yaml.safe_load((DEPLOY / "kubernetes" / "kustomization.yaml").read_text())
    assert {"path": "pod.yaml", "target": {"kind": "Deployment"}} in kustomization["patches"]
    assert yaml.safe_load((DEPLOY / "kubernetes" / "pod.yaml").read_text())["spec"]["strategy"] == {"type": "Recreate"}


@pytest.mark.parametrize("role", ["receiver", "worker", "sender", "console"])
def test_liveness_probe_does_not_interrupt_a_migration(role):
    container = read_container(role)
    assert "livenessProbe" not in container or "startupProbe" in container


def test_receiver_readiness_probe_follows_the_listener_and_is_not_audited(tmp_path):
    container = read_container("receiver")
    [declared_port] = container["ports"]
    port = find_free_port()
    probe = [
        argument.replace(f"{declared_port['containerPort']:04X}", f"{port:04X}")
        for argument in container["readinessProbe"]["exec"]["command"]
    ]
    database = create_sqlite_database(tmp_path)
    receiver = Receiver(ReceiverSettings(port=port), database, DataDirectory(tmp_path))
    assert run(*probe).returncode != 0
    receiver.start()
    try:
        assert run(*probe).returncode == 0
    finally:
        receiver.stop()
    assert run(*probe).returncode != 0
    with database.read() as session:
        assert audit.verify(session) == 0


def test_manual_states_the_cuda_version_of_the_pinned_wheels():
    [cuda_version] = re.findall(r"^cuda-toolkit==(\d+\.\d+)", (ROOT / "constraints.txt").read_text(), re.MULTILINE)
    assert f"built for CUDA {cuda_version}" in (ROOT / "docs" / "deployment.md").read_text()


def test_service_home_is_its_state_directory():
    service_options = read_service_options()
    assert service_options["Environment"] == f"HOME=/var/lib/{service_options['StateDirectory']}"


def test_the_alerts_name_metrics_that_the_console_has(tmp_path):
    database = Database(tmp_path)
    database.migrate()
    metrics = re.findall(r"# TYPE (\w+)", make_client(database, tmp_path).get("/metrics").text)
    alert_metrics = re.findall(r"cadnode_\w+", (DEPLOY / "alerts.yml").read_text())
    assert alert_metrics
    assert set(alert_metrics) <= set(metrics)


def test_shared_volume_is_owned_by_the_container_user():
    [user] = re.findall(r"^USER (\d+)", (DEPLOY / "Dockerfile").read_text(), flags=re.MULTILINE)
    kubernetes = DEPLOY / "kubernetes"
    assert f"runAsUser: {user}\n" in (kubernetes / "pod.yaml").read_text()
    assert f'[chown, "{user}:{user}", /data]' in (kubernetes / "volume-owner.yaml").read_text()
    assert "volume-owner.yaml" in (kubernetes / "kustomization.yaml").read_text()
