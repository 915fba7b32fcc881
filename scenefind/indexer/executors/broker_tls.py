"""Broker connections that verify the TLS certificate chain and the host name."""

import ssl
from typing import Any

import certifi
from celery.app.amqp import AMQP
from kombu import Connection

from scenefind.errors import InputError
from scenefind.plugin_config.broker_settings import BrokerSettings

_REDIS_TRANSPORTS = {"redis", "rediss"}
_AMQP_TRANSPORTS = {"amqp", "amqps", "pyamqp"}
_AMQP_TLS_OPTIONS = ("ca_certs", "cert_reqs", "certfile", "keyfile", "ciphers")


class VerifiedConnection(Connection):
    """A connection that applies the TLS defaults to each URL, including failover URLs and `CELERY_BROKER_URL`.

    `broker_use_ssl` is insufficient: kombu discards it when the URL has any `ssl_*` parameter, and replaces the
    host name `localhost` with `127.0.0.1` before it derives `server_hostname`.
    """

    def _init_params(self, **params: Any) -> None:  # type: ignore[override]
        transport = params["transport"]
        if transport in {"rediss", "amqps"} or params["ssl"]:
            url_options = params["ssl"] if isinstance(params["ssl"], dict) else {}
            if transport in _REDIS_TRANSPORTS:
                params["ssl"] = _build_redis_options(url_options)
            elif transport in _AMQP_TRANSPORTS:
                params["ssl"] = _build_amqp_options(url_options, params["hostname"] or "localhost")
        super()._init_params(**params)


class VerifiedAmqp(AMQP):
    """The `amqp` class of a Celery app whose connections are `VerifiedConnection`."""

    Connection = VerifiedConnection


def _build_redis_options(url_options: dict[str, Any]) -> dict[str, Any]:
    """Return redis-py's `ssl_*` arguments. `url_options` take precedence over the defaults."""
    options = {"ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_check_hostname": True} | url_options
    return options | {"ssl_ca_certs": _resolve_ca_file(url_options.get("ssl_ca_certs"))}


def _build_amqp_options(url_options: dict[str, Any], hostname: str) -> dict[str, Any]:
    """Return py-amqp's TLS arguments, which have no `ssl_` prefix. `url_options` take precedence over the defaults."""
    options = {key.removeprefix("ssl_"): value for key, value in url_options.items()}
    options.setdefault("cert_reqs", ssl.CERT_REQUIRED)
    options.pop("server_hostname", None)  # A cloned connection inherits it, and may fail over to another host.
    if unsupported := sorted(options.keys() - _AMQP_TLS_OPTIONS):
        supported = ", ".join(f"ssl_{name}" for name in _AMQP_TLS_OPTIONS)
        raise InputError(f"An AMQP broker URL does not support ssl_{unsupported[0]}. It supports {supported}.")
    options["ca_certs"] = _resolve_ca_file(options.get("ca_certs"))
    # py-amqp verifies the host name only if `server_hostname` is set.
    return options if options["cert_reqs"] == ssl.CERT_NONE else options | {"server_hostname": hostname}


def _resolve_ca_file(url_ca_file: str | None) -> str | None:
    """Return the path of a valid CA file, or None for the system's trust store."""
    ca_file = url_ca_file or BrokerSettings.load().broker_ca_file
    if not ca_file:
        system_paths = ssl.get_default_verify_paths()
        return None if system_paths.cafile or system_paths.capath else certifi.where()
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(ca_file)
    except OSError as error:
        source = "ssl_ca_certs in the broker URL" if url_ca_file else "SCENEFIND_BROKER_CA_FILE"
        raise InputError(f"{source} names {ca_file}, which is not a readable PEM file: {error.strerror}.") from None
    return str(ca_file)
