"""Posting an alert over HTTP, in a body that Slack and Microsoft Teams also accept."""

import contextlib
import email.utils
import html
import time
from http import HTTPStatus
from typing import Any
from urllib.parse import urljoin, urlsplit

import requests

from jaxdet.core.addresses import get_ca_file
from jaxdet.monitoring.alerts.delivery import DeliveryFailure

TIMEOUT_SECONDS = 5.0
MAX_REDIRECTS = 5
MAX_RETRY_AFTER_SECONDS = 3600.0

_REPOSTED_STATUSES = {301, 302, 307, 308}
_TRANSIENT_STATUSES = {408, 425, 429}
_SLACK_HOSTS = (".slack.com", ".slack-gov.com")
_TEAMS_HOSTS = (".logic.azure.com", ".powerplatform.com", ".webhook.office.com")


def post_message(url: str, message: dict[str, Any]) -> DeliveryFailure | None:
    """Post a message. This succeeds only if a POST of the complete body gets a 2xx status."""
    body = format_body(message, urlsplit(url).hostname or "")
    for _ in range(MAX_REDIRECTS + 1):
        try:
            response = requests.post(
                url,
                json=body,
                timeout=TIMEOUT_SECONDS,
                verify=get_ca_file(),
                allow_redirects=False,  # requests would follow a 301 or 302 with an empty GET
                stream=True,  # the response's body is not read
            )
            response.close()
            target = urljoin(url, response.headers.get("Location", ""))
            is_redirect = response.status_code in _REPOSTED_STATUSES and _is_same_host(url, target)
        except (OSError, ValueError) as error:
            return DeliveryFailure(type(error).__name__)  # its text holds the URL
        if not is_redirect:
            return _classify_response(response)
        url = target
    return DeliveryFailure(f"more than {MAX_REDIRECTS} redirects", is_permanent=True)


def format_body(message: dict[str, Any], hostname: str) -> dict[str, Any]:
    """Format the body. Slack requires `text`, and Teams an Adaptive Card. Neither shows `jpeg`."""
    body = message | {"text": html.escape(message["text"], quote=False)}
    if hostname.endswith(_SLACK_HOSTS + _TEAMS_HOSTS):
        body.pop("jpeg", None)
    if hostname.endswith(_SLACK_HOSTS):
        return body | {"mrkdwn": False}
    # Unlike a TextBlock, a TextRun is not interpreted as Markdown.
    block = {"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": message["text"]}]}
    card = {"type": "AdaptiveCard", "version": "1.2", "body": [block]}
    attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "content": card}
    return body | {"type": "message", "attachments": [attachment]}


def _is_same_host(url: str, target: str) -> bool:
    """Return whether a redirect keeps the host and TLS.

    An alert may show people, so it follows no other.
    """
    old = urlsplit(url)
    new = urlsplit(target)
    return new.hostname == old.hostname and new.scheme in (old.scheme, "https")


def _classify_response(response: requests.Response) -> DeliveryFailure | None:
    status = response.status_code
    if HTTPStatus.OK <= status < HTTPStatus.MULTIPLE_CHOICES:
        return None
    if status < HTTPStatus.INTERNAL_SERVER_ERROR and status not in _TRANSIENT_STATUSES:
        return DeliveryFailure(f"HTTP {status}", is_permanent=True)
    return DeliveryFailure(
        f"HTTP {status}",
        retry_after=_parse_retry_after(response.headers.get("Retry-After", "")),
        may_be_specific=status == HTTPStatus.INTERNAL_SERVER_ERROR,
    )


def _parse_retry_after(header: str) -> float | None:
    """Parse a Retry-After header, which is either seconds or an HTTP date."""
    with contextlib.suppress(ValueError, OverflowError):
        if header.strip().replace(".", "", 1).isdecimal():
            seconds = float(header)
        else:
            seconds = email.utils.parsedate_to_datetime(header).timestamp() - time.time()
        return min(max(seconds, 0), MAX_RETRY_AFTER_SECONDS)
    return None
