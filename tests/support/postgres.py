"""A real PostgreSQL of the test's own, on loopback and with a password."""

import os
import shutil
import tempfile
from pathlib import Path

from cadnode.settings import DatabaseSettings
from tests.support.peers import find_free_port, run, skip_or_fail

PASSWORD = "p@ss/w:rd %41"


class Postgres:
    def __enter__(self):
        self._programs = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None) or skip_or_fail(
            "PostgreSQL"
        )
        self._user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
        self._directory = Path(tempfile.mkdtemp())
        self.port = find_free_port()
        self._count = 0
        self.password_file = self._directory / "password"
        self.password_file.write_text(PASSWORD + "\n")
        if self._user:
            shutil.chown(self._directory, self._user)
        self._run("initdb", "-D", "data", "-U", "cad", "-A", "scram-sha-256", "--pwfile=password", "-E", "UTF8", "-N")
        self.start()
        return self

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self._directory)

    def start(self):
        # With fsync, crash recovery flushes every file of every earlier test's database, which takes minutes.
        options = f"-h 127.0.0.1 -p {self.port} -k '' -N 200 -c fsync=off"
        self._run("pg_ctl", "start", "-D", "data", "-l", "log", "-t", 300, "-o", options)

    def crash(self):
        self._run("pg_ctl", "stop", "-D", "data", "-m", "immediate")

    def run_client(self, program, *arguments):
        self._run(program, "-h", "127.0.0.1", "-p", self.port, "-U", "cad", *arguments)

    def create_database(self, template="template1"):
        self._count += 1
        name = f"node{self._count}"
        self.run_client("createdb", "--template", template, name)
        return DatabaseSettings(url=f"postgresql://cad@127.0.0.1:{self.port}/{name}", password_file=self.password_file)

    def _run(self, program, *arguments):
        environment = os.environ | {"PGPASSWORD": PASSWORD}
        result = run(
            self._programs.with_name(program), *arguments, user=self._user, cwd=self._directory, env=environment
        )
        assert result.returncode == 0, result.stdout + result.stderr


def format_settings_table(database, takeover_seconds=30):
    keys = f'url = "{database.url}"\npassword_file = "{database.password_file}"'
    return f"[database]\n{keys}\ntakeover_seconds = {takeover_seconds}\n"
