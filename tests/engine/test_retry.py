"""Retry policies."""

from unittest.mock import Mock

import pytest

from scenefind.engine.retry import retry_call, retry_with_backoff
from scenefind.errors import EngineUnavailableError


def test_retry_call_returns_first_success():
    assert retry_call(Mock(side_effect=[OSError, OSError, "result"]), OSError, max_attempts=3) == "result"


@pytest.mark.parametrize(("error_type", "expected_call_count"), [(OSError, 3), (ValueError, 1)])
def test_retry_call_raises_original_error(error_type, expected_call_count):
    action = Mock(side_effect=error_type)
    with pytest.raises(error_type):
        retry_call(action, OSError, max_attempts=3)
    assert action.call_count == expected_call_count


def test_retry_with_backoff_doubles_delay_and_warns_once(monkeypatch, caplog):
    delays = []
    monkeypatch.setattr("time.sleep", delays.append)
    action = Mock(side_effect=[EngineUnavailableError("Overloaded.")] * 9 + ["result"])
    assert retry_with_backoff(action, 120) == "result"
    max_delays = [0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 5, 5]
    assert all(limit / 2 <= delay <= limit for delay, limit in zip(delays, max_delays, strict=True))
    assert caplog.messages == ["Overloaded. Retrying for up to 120 seconds."]
