"""Builds a keystoneauth adapter from a URL and a token, a session, or the ``[placement]`` options."""

from __future__ import annotations

import re
from importlib.util import find_spec
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from numasched.conf import Config
from numasched.errors import InvalidConfig, MissingExtra, did_you_mean

if TYPE_CHECKING:
    from keystoneauth1.adapter import Adapter

_GROUP = "placement"
_INTERFACES = ["internal", "public"]
_URL_OPTIONS = ("auth_url", "endpoint", "endpoint_override")


def adapter_for(connection: object, token: str | None) -> Adapter:
    _require_keystoneauth()
    from keystoneauth1.adapter import Adapter
    from keystoneauth1.session import Session
    from keystoneauth1.token_endpoint import Token

    if isinstance(connection, str):
        connection = Session(auth=Token(_url(connection, "endpoint"), _token(token, "token")))
    elif token is not None:
        raise InvalidConfig("is only used with a URL; a session or an adapter has its own token", key="token")
    if isinstance(connection, Session):
        return Adapter(connection, service_type=_GROUP, interface=_INTERFACES)
    if isinstance(connection, Adapter):
        return connection
    hint = "give its URL, or a keystoneauth1 session or adapter"
    raise InvalidConfig(f"Placement cannot be reached through {type(connection).__name__}", hint=hint)


def configured_adapter(conf: Config) -> Adapter:
    _require_keystoneauth()
    try:
        return _configured_adapter(conf)
    except InvalidConfig as error:
        raise error.in_file(", ".join(conf.files) or None) from None


def _configured_adapter(conf: Config) -> Adapter:
    from keystoneauth1 import loading

    common = loading.get_auth_common_conf_options()
    rest = [*loading.get_session_conf_options(), *loading.get_adapter_conf_options(include_deprecated=False)]
    options = _options(conf, _GROUP, [*common, *rest])
    for name, value in options.items():
        if isinstance(value, int | float) and value < 0:
            raise InvalidConfig("must not be negative", key=f"[{_GROUP}] {name}", value=value)
    options |= dict.fromkeys(("version", "min_version", "max_version"))  # Nova ignores these too
    options["service_type"] = options["service_type"] or _GROUP
    options["valid_interfaces"] = list(options["valid_interfaces"] or _INTERFACES)
    auth_group = options["auth_section"] or _GROUP
    auth = _auth_plugin(conf, auth_group, _options(conf, auth_group, common)["auth_type"])
    groups: Any = {_GROUP: SimpleNamespace(**options)}
    try:
        session = loading.load_session_from_conf_options(groups, _GROUP, auth=auth)
        return loading.load_adapter_from_conf_options(groups, _GROUP, session=session)
    except (TypeError, ValueError, OSError) as error:  # a bad interface, cipher list or TLS version
        raise InvalidConfig(str(error), key=f"[{_GROUP}]") from None


def _auth_plugin(conf: Config, group: str, auth_type: str | None) -> Any:
    from keystoneauth1 import exceptions, loading

    key = f"[{group}] auth_type"
    if not auth_type:
        hint = "set it to password as in nova.conf, or to admin_token with an endpoint and a token"
        raise InvalidConfig("must be set to reach Placement", key=key, hint=hint)
    try:
        loader: Any = loading.get_plugin_loader(auth_type)
    except exceptions.NoMatchingPlugin:
        close = did_you_mean(auth_type, loading.get_available_plugin_names())
        raise InvalidConfig("keystoneauth has no such plugin", key=key, value=auth_type, hint=close) from None
    options = _options(conf, group, loading.get_auth_plugin_conf_options(loader))
    if auth_type == "admin_token":
        _url(options["endpoint"] or "", f"[{group}] endpoint")
        _token(options["token"], f"[{group}] token")
    try:
        return loader.load_from_options_getter(lambda opt: options[opt.dest])
    except (
        exceptions.AuthPluginException
    ) as error:  # its message names options, but never quotes their values
        raise InvalidConfig(str(error), key=key, value=auth_type) from None


def _options(conf: Config, group: str, opts: list[Any]) -> dict[str, Any]:
    read = getattr(conf.with_options(group, opts), group)
    options = {opt.dest: getattr(read, opt.dest) for opt in opts}
    for name in _URL_OPTIONS:
        if options.get(name):
            _url(options[name], f"[{group}] {name}")
    return options


def _url(url: str, key: str) -> str:
    """Check that the URL is safe to show. The error does not quote it, since it may hold a secret."""
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            if re.search(r"[@?#\s]", url):
                raise InvalidConfig("must have no user, password, query or space in it", key=key)
            return url
    except ValueError:
        pass
    raise InvalidConfig("must be a URL that starts with http:// or https://", key=key)


def _token(token: object, key: str) -> str:
    if not isinstance(token, str) or not re.fullmatch(r"[!-~]+", token):
        raise InvalidConfig("must be given, as ASCII text without spaces or line breaks", key=key)
    return token


def _require_keystoneauth() -> None:
    if find_spec("keystoneauth1") is None:
        raise MissingExtra("placement", "talking to Placement")
