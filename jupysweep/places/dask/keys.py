"""The one port that a driver opens for its workers, and the keys to it."""

import datetime

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from distributed import Scheduler, Security


def _new_pem() -> str:
    """A key and a backdated certificate. A host whose clock is behind would refuse Dask's own, which start now."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, year = x509.Name.from_rfc4514_string("CN=jupysweep"), datetime.timedelta(365)
    unsigned = x509.CertificateBuilder(
        name, name, key.public_key(), x509.random_serial_number(), now - year, now + 10 * year
    )
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return (secret + unsigned.sign(key, hashes.SHA256()).public_bytes(pem)).decode()


class Keys:
    """The TLS key and certificate of one start. Each end trusts that certificate alone."""

    def __init__(self, pem: str | None = None) -> None:
        self.pem = pem or _new_pem()

    @property
    def security(self) -> Security:
        key, mark, rest = self.pem.partition("-----BEGIN CERTIFICATE-----")
        roles = ("client", "scheduler", "worker")
        fields = {
            f"tls_{r}_{kind}": text for r in roles for kind, text in (("key", key), ("cert", mark + rest))
        }
        return Security(require_encryption=True, tls_ca_file=mark + rest, **fields)


async def listen(scheduler: Scheduler, keys: Keys, host: str, port: int = 0) -> int:
    """Open the scheduler's TLS port. Returns its number."""
    await scheduler.listen(f"tls://{host}:{port}", **keys.security.get_listen_args("scheduler"))
    return int(scheduler.listeners[-1].get_host_port()[1])  # type: ignore[attr-defined]
