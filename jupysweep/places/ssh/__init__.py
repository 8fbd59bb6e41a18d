"""Plain machines as a cluster, with nothing but SSH between them and the driver."""

import warnings

# As it is imported, asyncssh names ciphers that cryptography has deprecated. A user can do nothing about that.
warnings.filterwarnings("ignore", module=r"asyncssh\.crypto")
