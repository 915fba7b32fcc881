"""Prometheus metrics. No label contains user data."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from scenefind.encoders.siglip_encoder import get_default_encoder
from scenefind.server.state import ServerState

_LATENCY_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)


class ServerMetrics:
    """The metrics of one server. Their names, labels and label values are a public interface."""

    def __init__(self, state: ServerState) -> None:
        self.registry = registry = CollectorRegistry()
        self.gateway_request_count = 0
        """A plain integer, because a `Counter` would add latency to the gateway's pass-through."""
        ProcessCollector(registry=registry)
        self._request_counter = Counter("scenefind_requests", "Responses sent", ["route", "status"], registry=registry)
        self._latency_histogram = Histogram(
            "scenefind_request_seconds",
            "Time until the response starts",
            ["route"],
            buckets=_LATENCY_BUCKETS,
            registry=registry,
        )
        jobs = Gauge("scenefind_jobs", "Running and queued jobs", ["lane"], registry=registry)
        jobs.labels("quick").set_function(lambda: state.text_executor.job_count)
        jobs.labels("slow").set_function(lambda: state.media_executor.job_count)
        jobs.labels("reading").set_function(lambda: state.lookup_executor.job_count + state.file_executor.job_count)

        ready = Gauge("scenefind_ready", "Whether the models are loaded", registry=registry)
        ready.set_function(lambda: state.model_status == "ready")
        gateway_requests = Gauge("scenefind_gateway_requests", "Requests routed to the gateway", registry=registry)
        gateway_requests.set_function(lambda: self.gateway_request_count)
        embedded_images = Gauge("scenefind_pictures_embedded", "Images embedded", registry=registry)
        embedded_images.set_function(lambda: get_default_encoder(state.settings).embedded_image_count)

    def record_request(self, route: str, status: int, seconds: float) -> None:
        self._request_counter.labels(route, status).inc()
        self._latency_histogram.labels(route).observe(seconds)
