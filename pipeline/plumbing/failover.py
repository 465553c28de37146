"""Asking the cluster while a partition's leader changes.

A leader that has moved or died fails a question, and librdkafka neither asks again nor forgets the old leader.
"""

from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import wraps
from typing import Concatenate, ParamSpec, TypeVar

import tenacity
from confluent_kafka import KafkaError, KafkaException

from pipeline.plumbing.broker import Broker
from pipeline.plumbing.patience import STALL_S
from schemas.errors import Outage

HANDOVER_S = 2  # as in a rolling restart
HURRIED_S = 2

P = ParamSpec("P")
T = TypeVar("T")


class HurriedBroker(Broker):
    """For a scrape, which would time out while it waited, and lose the figures that are known."""

    def result(self, future: "Future[T]") -> T:
        answered = wait([future], HURRIED_S).done
        self.admin.poll(0)
        if not answered:
            refusal, self._refusal = self._refusal, None
            raise refusal or Outage(f"The broker gave no answer in {HURRIED_S} s. Check the cluster.")
        return future.result()


def through_leader_changes(
    ask: Callable[Concatenate[Broker, str, P], T],
) -> Callable[Concatenate[Broker, str, P], T]:
    """For a question about a topic. A cluster takes many seconds to replace a dead broker, which is worth the wait."""

    @wraps(ask)
    def persistently(broker: Broker, topic: str, /, *args: P.args, **kwargs: P.kwargs) -> T:
        times_down = broker.times_down

        def gives_up(state: tenacity.RetryCallState) -> bool:
            waited_s = state.seconds_since_start or 0
            if waited_s >= (HURRIED_S if isinstance(broker, HurriedBroker) else STALL_S):
                return True
            try:  # this is also how the client learns of a new leader
                error = broker.admin.list_topics(topic, timeout=1).topics[topic].error
                hopeless = error is not None and error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART
            except KafkaException:  # by itself that may only mean that the dead broker was the one asked
                hopeless = broker.times_down > times_down
            return hopeless and waited_s >= HANDOVER_S

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(Outage), wait=tenacity.wait_fixed(0.1), stop=gives_up, reraise=True
        )
        return retrying(ask, broker, topic, *args, **kwargs)

    return persistently
