"""AWS Bedrock, through boto3's Converse."""

import json
from functools import cached_property
from typing import Any

from pydantic import Field

from squer_assets.errors import InputError, require_extra
from squer_assets.providers.base import Reply, Request, Status, register_provider
from squer_assets.providers.chat import ChatProvider, text_of, tool_data
from squer_assets.providers.failures import (
    Lost,
    RateLimited,
    Rejected,
    Stop,
    TimedOut,
    Unreachable,
    for_status,
)
from squer_assets.providers.prices import Usage, table_price

Json = dict[str, Any]

_INFERENCE = {
    "max_tokens": "maxTokens",
    "temperature": "temperature",
    "top_p": "topP",
    "stop": "stopSequences",
}
_TOP_LEVEL = ("guardrailConfig", "performanceConfig", "serviceTier")
_ENDINGS: dict[str, Status] = {
    "max_tokens": "cut_off",
    "model_context_window_exceeded": "cut_off",
    "guardrail_intervened": "refused",
    "content_filtered": "refused",
}
_HOPELESS = ("model identifier is invalid", "on-demand throughput", "tokens per day")


@register_provider
class Bedrock(ChatProvider):
    name = "bedrock"
    operational = ChatProvider.operational | {"profile", "region", "endpoint_url"}

    region: str | None = None
    profile: str | None = None
    endpoint_url: str | None = Field(None, pattern=r"^https?://[^@?]+$")

    @cached_property
    def aws(self) -> Any:
        require_extra("bedrock", "boto3")
        import boto3
        from botocore.exceptions import BotoCoreError

        try:
            return boto3.Session(profile_name=self.profile, region_name=self.region)
        except BotoCoreError as error:
            raise InputError(str(error)) from None

    @cached_property
    def client(self) -> Any:
        if not self.aws.region_name:
            raise InputError("set `region`, or AWS_DEFAULT_REGION")
        from botocore.config import Config
        from botocore.exceptions import BotoCoreError

        config = Config(
            retries={"total_max_attempts": 1},
            max_pool_connections=self.concurrency,
            connect_timeout=5,
            read_timeout=self.timeout,
        )
        try:
            return self.aws.client("bedrock-runtime", endpoint_url=self.endpoint_url, config=config)
        except (BotoCoreError, ValueError) as error:
            raise InputError(str(error)) from None

    @property
    def endpoint(self) -> str:
        return str(self.client.meta.endpoint_url)

    def fingerprint(self) -> dict[str, Any]:
        return {**super().fingerprint(), "endpoint": self.endpoint}

    def price(self, usage: Usage | None) -> float | None:
        if self.prices or usage is None:
            return super().price(usage)
        return table_price(usage, self.priced_as or self.model, "aws")

    @cached_property
    def options(self) -> Json:
        """Parameters that Converse does not know go to the model as additional fields."""
        options: Json = {"modelId": self.model}
        for name, value in self.params.items():
            field = _INFERENCE.get(name, name)
            if field in _INFERENCE.values():
                listed = [value] if field == "stopSequences" and isinstance(value, str) else value
                options.setdefault("inferenceConfig", {})[field] = listed
            elif name in _TOP_LEVEL:
                options[name] = value
            elif name != "tool_choice":
                options.setdefault("additionalModelRequestFields", {})[name] = value
        if self.tools:
            options["toolConfig"] = {"tools": [_tool_spec(tool) for tool in self.tools]}
            if choice := self.params.get("tool_choice"):
                named: Json = {"auto": {"auto": {}}, "required": {"any": {}}, "any": {"any": {}}}
                options["toolConfig"]["toolChoice"] = named.get(str(choice), choice)
        if self.json_schema:
            schema = {"schema": json.dumps(self.json_schema.get("schema", self.json_schema))}
            form = {"type": "json_schema", "structure": {"jsonSchema": schema}}
            options["outputConfig"] = {"textFormat": form}
        return options

    def send_prompt(self, request: Request) -> Reply:
        from botocore import exceptions as aws

        try:
            return _read(self.client.converse(**self.options, **_conversation(request.messages)))
        except aws.ClientError as error:
            facts, meta = error.response["Error"], error.response["ResponseMetadata"]
            message = f"{facts.get('Code')}: {facts.get('Message')}"
            if facts.get("Code") == "ServiceQuotaExceededException" or any(
                words in message for words in _HOPELESS
            ):
                raise Stop(message) from None
            if facts.get("Code") == "ThrottlingException" and meta["HTTPStatusCode"] != 429:
                raise RateLimited(message) from None
            raise for_status(meta["HTTPStatusCode"], message, meta["HTTPHeaders"]) from None
        except aws.ReadTimeoutError as error:
            raise TimedOut(str(error)) from None
        except (aws.EndpointConnectionError, aws.ConnectTimeoutError) as error:
            raise Unreachable(f"cannot reach {self.endpoint}: {error}") from None
        except (aws.HTTPClientError, KeyError) as error:
            raise Lost(f"no whole reply from {self.endpoint}: {error}") from None
        except aws.ParamValidationError as error:
            raise (Rejected if "messages" in str(error) else Stop)(str(error)) from None
        except aws.BotoCoreError as error:
            raise Stop(str(error)) from None


def _tool_spec(tool: Json) -> Json:
    spec = {key: tool[key] for key in ("name", "description") if tool.get(key)}
    return {
        "toolSpec": {**spec, "inputSchema": {"json": tool.get("parameters", {"type": "object"})}}
    }


def _conversation(messages: list[Json]) -> Json:
    """Chat messages as Converse takes them: system text apart, and roles that alternate."""
    system, turns = [], list[Json]()
    for message in messages:
        role, content = message["role"], message.get("content")
        if isinstance(content, list) and not all("text" in part for part in content):
            raise Rejected("only text content can be sent to Bedrock")
        blocks: list[Json] = [{"text": text_of(content)}] if content else []
        if role in ("system", "developer"):
            system += blocks
            continue
        if role == "tool":
            result = {"toolUseId": message.get("tool_call_id"), "content": blocks}
            role, blocks = "user", [{"toolResult": result}]
        for call in message.get("tool_calls") or ():
            name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
            blocks.append({"toolUse": {"toolUseId": call["id"], "name": name, "input": arguments}})
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += blocks
        else:
            turns.append({"role": role, "content": blocks})
    return {"messages": turns, **({"system": system} if system else {})}


def _read(body: Json) -> Reply:
    blocks, usage = body["output"]["message"]["content"], body.get("usage", {})
    uses = [block["toolUse"] for block in blocks if "toolUse" in block]
    thoughts = [block.get("reasoningContent", {}).get("reasoningText", {}) for block in blocks]
    cached, written = usage.get("cacheReadInputTokens", 0), usage.get("cacheWriteInputTokens", 0)
    return Reply(
        text_of(blocks),
        tool_data([(use["toolUseId"], use["name"], json.dumps(use["input"])) for use in uses]),
        _ENDINGS.get(body["stopReason"], "ok"),
        reasoning=text_of(thoughts) or None,
        model_version=body.get("trace", {}).get("promptRouter", {}).get("invokedModelId"),
        input_tokens=usage["inputTokens"] + cached + written if "inputTokens" in usage else None,
        output_tokens=usage.get("outputTokens"),
        cached_tokens=cached,
        cache_write_tokens=written,
    )
