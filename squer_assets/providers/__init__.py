"""One `send_prompt` interface, its backends, and the layer that retries and paces calls."""

from squer_assets.providers import bedrock, local, openai, python, recorded  # noqa: F401
from squer_assets.providers.base import (
    PROVIDERS,
    Provider,
    Reply,
    Request,
    create_provider,
    register_provider,
)

__all__ = ["PROVIDERS", "Provider", "Reply", "Request", "create_provider", "register_provider"]
