"""A throwaway authority and its certificates, for secured servers on loopback."""

import subprocess
from pathlib import Path
from typing import NamedTuple

from .processes import LOOPBACK, StartError
from .programs import program


class Certificates(NamedTuple):
    """PEM files."""

    authority: Path
    server: Path  # its key, then its certificate, which names the loopback address alone
    client: Path
    client_key: Path


def make_certificates(folder: Path) -> Certificates:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "openssl.cnf").write_text("[req]\ndistinguished_name=name\n[name]\n")  # none of the machine's

    def issue(name: str, *extensions: str) -> None:
        command = [program("openssl"), "req", "-config", "openssl.cnf", "-x509", "-days", "30", "-nodes"]
        command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-subj", f"/CN={name}"]
        command += ["-keyout", f"{name}.key", "-out", f"{name}.crt"]
        command += [part for extension in extensions for part in ("-addext", extension)]
        command += [] if name == "authority" else ["-CA", "authority.crt", "-CAkey", "authority.key"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if done.returncode:
            raise StartError(f"OpenSSL, which must be 3 or later, made no certificate:\n{done.stderr}")

    issue("authority", "basicConstraints=critical,CA:TRUE", "keyUsage=critical,keyCertSign")
    issue("server", f"subjectAltName=IP:{LOOPBACK}")
    issue("client", "extendedKeyUsage=clientAuth")
    (folder / "server.pem").write_text(
        (folder / "server.key").read_text() + (folder / "server.crt").read_text()
    )
    return Certificates(
        *(folder / name for name in ("authority.crt", "server.pem", "client.crt", "client.key"))
    )
