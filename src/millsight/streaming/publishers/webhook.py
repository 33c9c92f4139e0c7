"""One HTTP POST for each message."""

import re
from collections.abc import Iterator, Sequence
from typing import Self
from urllib.parse import urlsplit

from pydantic import Field, model_validator

from millsight.core.config_files import ConfigPath
from millsight.core.errors import ConfigError
from millsight.core.plant_messages import PlantMessage
from millsight.streaming.publishers.base import (
    SEND_TIMEOUT_SECONDS,
    Publisher,
    PublisherConfig,
    PublisherContext,
    qualify_address,
    read_secret_from_env,
)

# Client errors that concern the credentials or the load, not the message.
_RETRYABLE_STATUSES = {401, 407, 408, 425, 429}
_SECRET_PARAMETER = re.compile(r"(^|&)[^=&]*(token|key|secret|pass|pwd|auth|sig|code)[^=&]*=", re.I)


class WebhookConfig(PublisherConfig):
    """An HTTP endpoint that receives each message as a POST."""

    url: str = Field(pattern=r"^https?://[^\s/]\S*$")
    """The endpoint. Off loopback, it must be `https://` if a token or a password is sent."""
    token_variable: str | None = None
    """The environment variable that holds the bearer token."""
    ca_file: ConfigPath | None = None
    """The certificate authorities that verify the receiver. By default, the system's."""

    @model_validator(mode="after")
    def _validate_security(self) -> Self:
        url = urlsplit(self.url)
        has_secret = self.token_variable or "@" in url.netloc or _SECRET_PARAMETER.search(url.query)
        if has_secret and url.scheme != "https":
            self._require_loopback(
                url.hostname or "",
                "the token or password would be sent unencrypted",
                "use an https:// url",
            )
        return self

    def get_destination(self) -> str:
        return qualify_address(urlsplit(self.url).hostname or "", self.url)


class WebhookPublisher(Publisher):
    """A 2xx status accepts a message, and most 4xx statuses reject it."""

    config_class = WebhookConfig

    def __init__(self, context: PublisherContext) -> None:
        import ssl

        import httpx

        config = context.config.get_table(WebhookConfig)
        self._url, token = config.url, read_secret_from_env(config.token_variable)
        headers = {"Authorization": f"Bearer {token.strip()}"} if token else {}
        # Plants sign their own certificates, which are in the system's store but not in certifi.
        try:
            ssl_context = ssl.create_default_context(cafile=config.ca_file)
        except OSError as error:
            raise ConfigError(f"ca_file {config.ca_file}: {error.strerror or error}") from error
        # `trust_env` would route messages through a proxy that the environment names.
        self._client = httpx.Client(
            headers=headers, timeout=SEND_TIMEOUT_SECONDS, verify=ssl_context, trust_env=False
        )

    def send(self, messages: Sequence[PlantMessage]) -> Iterator[str | None]:
        for message in messages:
            response = self._client.post(
                self._url, json=message, headers={"Idempotency-Key": message["id"]}
            )
            # Without the URL, which may hold a secret.
            reason = f"HTTP status {response.status_code}"
            if response.is_success:
                yield None
            elif response.is_client_error and response.status_code not in _RETRYABLE_STATUSES:
                yield reason
            else:
                raise ConnectionError(reason)

    def close(self) -> None:
        self._client.close()
