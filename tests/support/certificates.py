"""Certificates for the TLS servers that tests start."""

import ssl
import subprocess

from tests.support.servers import find_program


def self_signed(folder, alternative_name):
    """Return the path of a new self-signed certificate, and a server's context that uses it.

    `alternative_name` is whom the certificate is for, such as `IP:127.0.0.1` or `DNS:a.test`.
    """
    arguments = (
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout key -out cert "
        f"-subj /CN=test -addext subjectAltName={alternative_name}"
    )
    openssl = find_program("openssl", "apt-get install openssl")
    subprocess.run([openssl, *arguments.split()], cwd=folder, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "cert", folder / "key")
    return folder / "cert", context
