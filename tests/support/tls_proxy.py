"""This module puts Caddy in front of a server on loopback, with a certificate of its own and HTTP/2."""

import json
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from support.poolers import free_port
from support.stacks import eventually
from turnlog.deploy.local.programs import from_conda_forge


def is_listening(port):
    """Tell whether a port of loopback takes connections."""
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _fetched_caddy():
    """The first fetch needs an event loop of its own, and Playwright keeps one running in the tests' thread."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(from_conda_forge, "caddy", "2").result() / "bin/caddy"


@contextmanager
def tls_proxy(upstream, folder, prefix):
    """Serve the `upstream` host and port under a path's prefix, compressed, and give the address with that prefix."""
    caddy = shutil.which("caddy") or _fetched_caddy()
    port = free_port()
    certificate = folder / "certificate.pem"
    key = folder / "key.pem"
    make = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=localhost"]
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*make, *names, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    handlers = [
        {"handler": "rewrite", "strip_path_prefix": prefix},
        {"handler": "encode", "encodings": {"gzip": {}}, "prefer": ["gzip"]},
        {"handler": "reverse_proxy", "upstreams": [{"dial": upstream}]},
    ]
    server = {
        "listen": [f"127.0.0.1:{port}"],
        "protocols": ["h1", "h2"],
        "automatic_https": {"disable": True},
        "tls_connection_policies": [{}],
        "routes": [{"handle": handlers}],
    }
    tls = {"certificates": {"load_files": [{"certificate": str(certificate), "key": str(key)}]}}
    apps = {"http": {"servers": {"proxy": server}}, "tls": tls}
    config = folder / "caddy.json"
    config.write_text(json.dumps({"admin": {"disabled": True}, "apps": apps}))
    with subprocess.Popen([caddy, "run", "--config", config], env={"HOME": str(folder)}) as process:
        try:
            eventually(lambda: is_listening(port))
            yield f"https://127.0.0.1:{port}{prefix}"
        finally:
            process.kill()
