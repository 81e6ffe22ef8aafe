"""Publishing an alert to an MQTT broker."""

import json
import time
from typing import Any
from urllib.parse import unquote, urlsplit

import paho.mqtt.client as mqtt
from paho.mqtt.enums import CallbackAPIVersion

from jaxdet.core.addresses import get_ca_file
from jaxdet.monitoring.alerts.delivery import DeliveryFailure

TIMEOUT_SECONDS = 5.0
DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883}

# The reason codes for a topic, a size and a payload that the broker will never accept.
_PERMANENT_REASONS = {0x90, 0x95, 0x99}
_POLL_SECONDS = 0.1


def publish_message(url: str, topic: str, message: dict[str, Any]) -> DeliveryFailure | None:
    """Publish at QoS 1. This succeeds only if the broker acknowledges the message.

    It uses MQTT 5, since in earlier versions a broker acknowledges what its ACL discards.
    """
    parts = urlsplit(url)
    client = mqtt.Client(CallbackAPIVersion.VERSION2, protocol=mqtt.MQTTv5)
    reasons: list[Any] = []

    def on_connect(_client: Any, _data: Any, _flags: Any, reason: Any, _properties: Any) -> None:
        if reason.is_failure:
            reasons.append(reason)
        else:
            client.publish(topic, json.dumps(message), qos=1)

    def on_publish(_client: Any, _data: Any, _id: Any, reason: Any, _properties: Any) -> None:
        reasons.append(reason)

    def on_disconnect(_client: Any, _data: Any, _flags: Any, reason: Any, _properties: Any) -> None:
        if reason.is_failure:
            reasons.append(reason)

    client.on_connect = on_connect
    client.on_publish = on_publish
    client.on_disconnect = on_disconnect
    client.connect_timeout = TIMEOUT_SECONDS
    if parts.username:
        client.username_pw_set(unquote(parts.username), unquote(parts.password or ""))
    try:
        if parts.scheme == "mqtts":
            client.tls_set(get_ca_file())
        client.connect(parts.hostname or "", parts.port or DEFAULT_PORTS[parts.scheme])
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not reasons and time.monotonic() < deadline:
            if client.loop(_POLL_SECONDS) != mqtt.MQTT_ERR_SUCCESS:
                break
    except (OSError, ValueError) as error:
        return DeliveryFailure(type(error).__name__)
    finally:
        client.disconnect()
    if not reasons:
        return DeliveryFailure("no acknowledgement")
    if reasons[0].is_failure:
        return DeliveryFailure(str(reasons[0]), is_permanent=reasons[0].value in _PERMANENT_REASONS)
    return None
