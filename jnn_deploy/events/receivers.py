"""A webhook, and an MQTT broker with Home Assistant's discovery."""

import hashlib
import json
import os
import threading
from datetime import datetime, timezone
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import SplitResult, quote, unquote, urlsplit

from jnn_deploy._support.files import read_text
from jnn_deploy.errors import JnnError, require
from jnn_deploy.events.event import TYPES
from jnn_deploy.events.outbox import Receiver, Undelivered

_TIMEOUT = 10.0


def secret(name: str) -> str | None:
    """From that environment variable, or from the file that NAME_FILE names."""
    path = os.environ.get(f"{name}_FILE")
    return read_text(path, "a file with a secret").strip() if path else os.environ.get(name)


def _split(address: str, flag: str, schemes: tuple[str, ...]) -> SplitResult:
    try:
        parts = urlsplit(address)
        if parts.scheme in schemes and parts.hostname and parts.port != 0:
            return parts
    except ValueError:
        pass
    raise JnnError(f"{flag} is no address", f"write it as {schemes[0]}://HOST:PORT/PATH")


class Webhook(Receiver):
    """A POST of JSON for each event."""

    def __init__(self, address: str) -> None:
        self._httpx = require("httpx", "events", "--webhook")
        # The path of a webhook is often its secret.
        self.name = f"The webhook at {_split(address, '--webhook', ('https', 'http')).hostname}"
        self.address, token = address, secret("JNN_WEBHOOK_TOKEN")
        if token and not (token.isascii() and token.isprintable()):
            raise JnnError("JNN_WEBHOOK_TOKEN is no usable token", "give one line of ASCII")
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._client = self._httpx.Client(headers=headers, timeout=_TIMEOUT)

    def send(self, record: dict[str, Any]) -> None:
        headers = {"Content-Type": "application/json", "Idempotency-Key": record["id"]}
        try:
            answer = self._client.post(self.address, content=json.dumps(record), headers=headers)
        except self._httpx.HTTPError as error:
            raise Undelivered(type(error).__name__) from None
        if not answer.is_success:
            wait = _seconds(answer.headers.get("Retry-After", ""))
            raise Undelivered(f"it answered {answer.status_code}", wait)

    def close(self) -> None:
        self._client.close()


def _seconds(retry_after: str) -> float:
    if retry_after.strip().isdecimal():
        return float(retry_after)
    try:
        return (parsedate_to_datetime(retry_after) - datetime.now(timezone.utc)).total_seconds()
    except (ValueError, TypeError):
        return 0.0


class Mqtt(Receiver):
    """Events go to PREFIX/SOURCE/QUERY, and a source's own to PREFIX/SOURCE."""

    def __init__(self, address: str) -> None:
        paho = require("paho.mqtt.client", "events", "--mqtt")
        parts = _split(address, "--mqtt", ("mqtt", "mqtts"))
        self._prefix = unquote(parts.path).strip("/") or "jnn"
        if set(self._prefix) & set("+#\0"):
            raise JnnError(
                "--mqtt's path, the topics' prefix, holds a wildcard", "leave out + and #"
            )
        secure = parts.scheme == "mqtts"
        port = parts.port or (8883 if secure else 1883)
        self.name, self.address = (
            f"The broker at {parts.hostname}",
            f"{parts.hostname}:{port}/{self._prefix}",
        )
        self._status, self._connected = f"{self._prefix}/status", threading.Event()
        self._problem, self._announced = "no connection", set[str]()
        self._client = client = paho.Client(paho.CallbackAPIVersion.VERSION2)
        if parts.username:
            password = secret("JNN_MQTT_PASSWORD") or unquote(parts.password or "")
            client.username_pw_set(unquote(parts.username), password)
        if secure:
            client.tls_set()
        client.will_set(self._status, "offline", qos=1, retain=True)
        client.on_connect, client.on_disconnect = (
            self._on_connect,
            lambda *_: self._connected.clear(),
        )
        client.reconnect_delay_set(1, 8)
        client.connect_async(parts.hostname, port, keepalive=15)
        client.loop_start()

    def send(self, record: dict[str, Any]) -> None:
        names = [name for name in (record["source"], record["query"]) if name is not None]
        topic = "/".join([self._prefix, *(quote(n, "", errors="replace")[:1000] for n in names)])
        topic += "%20" * (topic == self._status)  # a source that is named status
        if not self._connected.wait(2.0):
            raise Undelivered(self._problem)
        if topic not in self._announced:
            self._announce(topic, " ".join(names))
        self._publish(topic, record | {"event_type": record["type"]}, retain=False)

    def close(self) -> None:
        if self._connected.is_set():
            self._client.publish(self._status, "offline", qos=1, retain=True)
        self._client.disconnect()
        self._client.loop_stop()

    def _on_connect(self, client: Any, data: Any, flags: Any, reason: Any, properties: Any) -> None:
        if reason.is_failure:
            self._problem = str(reason)
            return
        client.publish(self._status, "online", qos=1, retain=True)
        self._announced.clear()
        self._connected.set()

    def _announce(self, topic: str, name: str) -> None:
        unique, device = (
            f"jnn_{hashlib.sha256(x.encode()).hexdigest()[:16]}" for x in (topic, self._prefix)
        )
        entity = {
            "name": name,
            "unique_id": unique,
            "state_topic": topic,
            "event_types": TYPES,
            "availability_topic": self._status,
            "device": {"identifiers": [device], "name": self._prefix},
        }
        self._publish(f"homeassistant/event/{unique}/config", entity, retain=True)
        self._announced.add(topic)

    def _publish(self, topic: str, content: dict[str, Any], retain: bool) -> None:
        message = self._client.publish(topic, json.dumps(content), qos=1, retain=retain)
        try:
            message.wait_for_publish(_TIMEOUT)
            taken = message.is_published()
        except (RuntimeError, ValueError):
            taken = False
        if not taken:
            raise Undelivered("the connection was lost")
