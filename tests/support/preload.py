"""What the fork server imports and initialises once. It must start no thread, and leave no file open."""

import pkgutil
import tempfile
from importlib import import_module
from pathlib import Path

from sqlalchemy.orm import configure_mappers

import cadnode
from cadnode.node.supervisor import node
from cadnode.node.worker import process
from cadnode.store.database import Database

# Only what a node and the commands need on a CPU: PyTorch's thread pool does not survive a fork.
_PACKAGES = (
    "api",
    "cli",
    "console",
    "demo",
    "evaluation",
    "export",
    "feedback",
    "node",
    "pipeline",
    "results",
    "store",
)
_MODULES = (
    "cadnode.reader.reader",
    "cadnode.reader.inference.onnx_backend",
    "cadnode.reader.two_stage.model",
    "psycopg",
    "sqlalchemy.dialects.postgresql.psycopg",
    "tests.support.findings",
)

for package in _PACKAGES:
    for module in pkgutil.walk_packages([f"{cadnode.__path__[0]}/{package}"], f"cadnode.{package}."):
        if ".migrations." not in module.name:
            import_module(module.name)
for name in _MODULES:
    import_module(name)

process._NICENESS = 0  # or a worker starves beside other tests
node._MIN_RESTART_INTERVAL_SECONDS = 1

configure_mappers()
with tempfile.TemporaryDirectory() as directory:
    database = Database(Path(directory))
    database.migrate()
    database.engine.dispose()
