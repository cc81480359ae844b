"""Creates topics and changes their retention, with as many of our settings as a cluster allows."""

import logging
from collections.abc import Mapping
from typing import Any

from kafka import errors
from kafka.admin import ConfigResource

from kerneltide.log.kafka.cluster import is_transient
from kerneltide.log.kafka.topic_settings import creation_requests, without_segments
from kerneltide.log.protocol import LogError
from kerneltide.log.topics import TopicSpec

#: How a cluster says that it does not like a setting.
_REFUSALS = (
    errors.PolicyViolationError,
    errors.InvalidConfigurationError,
    errors.InvalidRequestError,
)

logger = logging.getLogger(__name__)


def create_topics(admin: Any, cluster_name: str, specs: Mapping[str, TopicSpec]) -> None:
    brokers = len(admin.describe_cluster()["brokers"])
    choices = {name: creation_requests(spec, brokers) for name, spec in specs.items()}
    tries = dict.fromkeys(specs, 0)
    causes: dict[str, str] = {}
    while tries:
        request = {name: choices[name][number] for name, number in tries.items()}
        for answer in admin.create_topics(request, raise_errors=False)["topics"]:
            name, error = answer["name"], errors.for_code(answer["error_code"])()
            cause = str(answer.get("error_message") or error).rstrip(".")
            if is_transient(error) or isinstance(error, errors.AuthorizationError):
                raise type(error)(name)
            if isinstance(error, errors.NoError | errors.TopicAlreadyExistsError):
                if tries.pop(name) and isinstance(error, errors.NoError):
                    _warn_of_fallback(name, choices[name][0], request[name], causes[name])
            elif isinstance(error, _REFUSALS) and tries[name] + 1 < len(choices[name]):
                tries[name], causes[name] = tries[name] + 1, cause
            else:
                advice = _advice(error, request[name])
                raise LogError(f"{cluster_name} would not create {name}: {cause}. {advice}")


def change_retention(admin: Any, settings: Mapping[str, dict[str, str]]) -> None:
    """`settings` are by topic. The size of segments is left alone where it may not be chosen."""
    refused = _alter(admin, settings)
    for name, result in _alter(admin, {n: without_segments(settings[n]) for n in refused}).items():
        logger.warning("the retention of %s was not changed: %s", name, result)


def _alter(admin: Any, settings: Mapping[str, dict[str, str]]) -> dict[str, str]:
    """Return why each topic that was not changed was refused."""
    changes = [ConfigResource("TOPIC", name, own) for name, own in settings.items() if own]
    if not changes:
        return {}
    results = admin.alter_configs(changes, raise_on_unknown=False, incremental=True)
    return {name: result for name, result in results["topic"].items() if result != "OK"}


def _warn_of_fallback(name: str, ours: dict[str, Any], taken: dict[str, Any], cause: str) -> None:
    left_out = sorted(ours["configs"].keys() - taken["configs"].keys())
    if taken["replication_factor"] != ours["replication_factor"]:
        left_out.append("its replicas")
    logger.warning(
        "%s was created with the cluster's defaults for %s, since ours were refused: %s",
        name,
        ", ".join(left_out),
        cause,
    )


def _advice(error: Exception, request: dict[str, Any]) -> str:
    if isinstance(error, errors.InvalidReplicationFactorError):
        return "Check --replication."
    if isinstance(error, errors.InvalidPartitionsError):
        return "Check --partitions."
    needed = " and ".join(f"{name}={value}" for name, value in request["configs"].items())
    return (
        f"It was asked for {request['num_partitions']} partitions and only {needed}, which the "
        "services need. If the refusal names partitions or replicas, set --partitions or "
        "--replication. Otherwise ask whoever runs the cluster to create the topics"
    )
