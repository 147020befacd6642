"""Makes a fetched JDK trust the certificate authorities that the machine trusts.

The JDK from conda-forge trusts only the authorities in its own store. Behind a company's proxy or mirror, whose
authority is only in the machine's bundle, Maven could then not fetch Kafka.

It can be removed, with `TrustSystemCertificates.java`, when that JDK reads the machine's bundle, or when Kafka's jars
are fetched without Java.
"""

import ssl
import subprocess
from pathlib import Path

_IMPORTER = Path(__file__).with_name("TrustSystemCertificates.java")


def trust_system_certificates(jdk: Path) -> None:
    """Add the machine's bundle of authorities, if it has one, to the trust store of the JDK in this folder."""
    bundle = ssl.get_default_verify_paths().cafile
    if bundle:
        subprocess.run([jdk / "bin/java", _IMPORTER, bundle], check=True)
