"""Retry policies: a limit on the number of attempts, or exponential backoff with a timeout."""

import logging
import random
from collections.abc import Callable
from typing import NoReturn

from tenacity import (
    RetryCallState,
    Retrying,
    retry_if_exception_type,
    stop_after_attempt,
    stop_after_delay,
    wait_exponential,
)

from scenefind.errors import EngineUnavailableError

logger = logging.getLogger(__name__)

_BACKOFF = wait_exponential(multiplier=0.05, max=5)
_WARNING_ATTEMPT_NUMBER = 6
"""The first attempt whose backoff exceeds one second."""


def retry_call[T](action: Callable[[], T], error_type: type[Exception], max_attempts: int) -> T:
    """Return `action()`, retrying `error_type` without delay. The error of attempt `max_attempts` is raised."""
    retrying = Retrying(retry=retry_if_exception_type(error_type), stop=stop_after_attempt(max_attempts), reraise=True)
    return retrying(action)


def retry_with_backoff[T](
    action: Callable[[], T], retry_timeout: float, count_completed: Callable[[], int] = lambda: 0
) -> T:
    """Return `action()`, retrying `EngineUnavailableError` until `retry_timeout` seconds after the first failure.

    The timeout and the backoff restart after each failed attempt that increased `count_completed()`.
    """
    completed_count = 0

    def restart_timeout(state: RetryCallState) -> None:
        # tenacity measures from the start of the first attempt, and has no notion of partial progress.
        nonlocal completed_count
        if state.attempt_number == 1 or count_completed() > completed_count:
            assert state.outcome_timestamp is not None
            state.start_time, state.attempt_number = state.outcome_timestamp, 1
            completed_count = count_completed()

    def compute_delay(state: RetryCallState) -> float:
        # tenacity's jittered waits can exceed the remaining time.
        return min(_BACKOFF(state) * random.uniform(0.5, 1), retry_timeout - (state.seconds_since_start or 0))

    def log_warning(state: RetryCallState) -> None:
        if state.attempt_number == _WARNING_ATTEMPT_NUMBER:
            logger.warning("%s Retrying for up to %g seconds.", _get_error(state), retry_timeout)

    def raise_timeout(state: RetryCallState) -> NoReturn:
        error = _get_error(state)
        suffix = f" (Retried for {retry_timeout:g} seconds.)" if retry_timeout else ""
        raise EngineUnavailableError(f"{error}{suffix}", error.status, error.error_type) from None

    retrying = Retrying(
        retry=retry_if_exception_type(EngineUnavailableError),
        after=restart_timeout,
        wait=compute_delay,
        stop=stop_after_delay(retry_timeout),
        before_sleep=log_warning,
        retry_error_callback=raise_timeout,
    )
    return retrying(action)


def _get_error(state: RetryCallState) -> EngineUnavailableError:
    error = state.outcome.exception() if state.outcome else None
    assert isinstance(error, EngineUnavailableError)
    return error
