"""The server's metrics. A figure that can't be read is left out, never 0."""

from collections.abc import Iterable, Iterator
from typing import get_args

from prometheus_client import Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from admin.operations.reading.inspection import Inspection
from admin.serving import transport
from admin.serving.condition import Condition, Published
from schemas.generation import State

# Name, after `amends_`: its labels besides `ledger`, and its meaning.
GAUGES: dict[str, tuple[list[str], str]] = {
    "pipeline_problems": ([], "Problems that `inspect` reports, such as a service that can't be reached."),
    "lag_offsets": (["partition"], "Offsets of the source that the view doesn't reflect yet. Measured at the broker."),
    "source_end_offset": (["partition"], "The source's high watermark."),
    "worker_frontier_offset": (["partition"], "The next source offset that the worker will read."),
    "outbox_messages": ([], "Messages that the view has yet to apply."),
    "outbox_age_seconds": ([], "Age of the oldest of those."),
    "keys": ([], "Keys with events."),
    "blocked_keys": ([], "Keys whose numbers are frozen."),
    "rejects": ([], "Records set aside."),
    "conflicts": ([], "Conflicts on record, settled or not."),
    "generation": ([], "The number of `latest`."),
    "generation_age_seconds": ([], "Time since `latest` last equalled the source."),
    "generation_changed_timestamp_seconds": ([], "When the data of `latest` last changed."),
    "generation_held": ([], "1 from a rollback until the next publish."),
    "asset_state": (["asset", "state"], "1 for the state that reads of the asset meet."),
    "refresh_consecutive_failures": (["source"], "Refreshes that have failed since the last success."),
    "refresh_last_success_timestamp_seconds": (["source"], "When a refresh last succeeded."),
    "refresh_serving_last_good": (["source"], "1 while refreshes fail and an earlier generation serves."),
}

_Sample = tuple[str, list[str], float | None]


def exposition(conditions: list[Condition]) -> bytes:
    return generate_latest(_Gauges(conditions)) + generate_latest(transport.REGISTRY)


class _Gauges(Collector):
    def __init__(self, conditions: list[Condition]) -> None:
        self._conditions = conditions

    def collect(self) -> Iterable[Metric]:
        families = {
            name: GaugeMetricFamily(f"amends_{name}", meaning, labels=["ledger", *labels])
            for name, (labels, meaning) in GAUGES.items()
        }
        for condition in self._conditions:
            samples: list[_Sample] = [("pipeline_problems", [], len(condition.problems))]
            samples += _live(condition.live) if condition.live else ()
            samples += _published(condition.published) if condition.published else ()
            for name, labels, value in samples:
                if value is not None:
                    families[name].add_metric([condition.ledger, *labels], value)
        return families.values()


def _live(live: Inspection) -> Iterator[_Sample]:
    for state in live.partitions:
        yield "lag_offsets", [str(state.partition)], state.lag
        yield "source_end_offset", [str(state.partition)], state.source_end
        yield "worker_frontier_offset", [str(state.partition)], state.frontier
    yield "outbox_messages", [], live.outbox_messages
    yield "outbox_age_seconds", [], live.outbox_age_s
    yield "keys", [], live.counts.keys
    yield "blocked_keys", [], live.counts.blocked
    yield "rejects", [], live.counts.rejects
    yield "conflicts", [], live.counts.conflicts


def _published(published: Published) -> Iterator[_Sample]:
    standing = published.standing
    if standing.latest:
        yield "generation", [], standing.latest.number
        yield "generation_age_seconds", [], standing.age_s
        yield "generation_changed_timestamp_seconds", [], standing.latest.changed_at.timestamp()
    yield "generation_held", [], standing.held
    for asset, found in published.assets.items():
        for state in get_args(State):
            yield "asset_state", [asset, state], state == found
    for source, health in published.health.items():
        succeeded_at = health.last_success.timestamp() if health.last_success else None
        yield "refresh_consecutive_failures", [source], health.consecutive_failures
        yield "refresh_last_success_timestamp_seconds", [source], succeeded_at
        yield "refresh_serving_last_good", [source], published.serves_last_good(source)
