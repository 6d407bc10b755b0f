"""The TLS options of a MySQL URL.

SQLAlchemy documents some and PyMySQL others. Handed to the driver together they undo each other, and `false` is
taken as true, so they are read here.
"""

import ssl
from collections.abc import Mapping

from sqlalchemy.util import asbool

from nl2sql_assets.errors import ConfigError

FILE_OPTIONS = ("ssl_ca", "ssl_capath", "ssl_cert", "ssl_key")
_SWITCHES = ("ssl_disabled", "ssl_verify_cert", "ssl_verify_identity", "ssl_check_hostname")
OPTIONS = (*FILE_OPTIONS, *_SWITCHES, "ssl_cipher", "ssl_key_password")


def switch(options: Mapping[str, str], name: str, default: bool = False) -> bool:
    try:
        return asbool(options.get(name, default))
    except ValueError:
        raise ConfigError(f"The option {name} of a MySQL URL must be true or false.") from None


def context_for(options: Mapping[str, str]) -> ssl.SSLContext:
    has_authority = "ssl_ca" in options or "ssl_capath" in options
    # An authority alone checks the host's name too, as in SQLAlchemy. ssl_verify_cert does not, as in PyMySQL.
    checks_host = switch(options, "ssl_check_hostname", has_authority and "ssl_verify_cert" not in options)
    checks_host = switch(options, "ssl_verify_identity", checks_host)
    checks_certificate = checks_host or switch(options, "ssl_verify_cert", has_authority)

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = checks_host
    context.verify_mode = ssl.CERT_REQUIRED if checks_certificate else ssl.CERT_NONE
    try:
        if has_authority:
            context.load_verify_locations(options.get("ssl_ca"), options.get("ssl_capath"))
        elif checks_certificate:
            context.load_default_certs()
        if "ssl_cert" in options:
            # With no password at all, OpenSSL would ask for one on the terminal.
            context.load_cert_chain(options["ssl_cert"], options.get("ssl_key"), options.get("ssl_key_password", ""))
        if "ssl_cipher" in options:
            context.set_ciphers(options["ssl_cipher"])
    except OSError as error:
        raise ConfigError(
            f"The TLS options of a MySQL URL cannot be used ({error}). Check {', '.join(options)}; "
            "a relative path starts at the project folder."
        ) from None
    return context
