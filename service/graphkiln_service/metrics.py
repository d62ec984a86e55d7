"""Prometheus metrics. No label takes its value from a request, so the number of series is bounded."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, disable_created_metrics

disable_created_metrics()  # type: ignore[no-untyped-call]

REGISTRY = CollectorRegistry()
ProcessCollector(namespace="graphkiln", registry=REGISTRY)

_SECONDS = (0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 60)


def _counter(name: str, about: str, *labels: str) -> Counter:
    return Counter(f"graphkiln_{name}", about, labels, registry=REGISTRY)


def _gauge(name: str, about: str, *labels: str) -> Gauge:
    return Gauge(f"graphkiln_{name}", about, labels, registry=REGISTRY)


def _timer(name: str, about: str, *labels: str) -> Histogram:
    return Histogram(f"graphkiln_{name}_seconds", about, labels, registry=REGISTRY, buckets=_SECONDS)


REQUESTS = _counter("requests", "Requests that were answered. `code` is the error's, or ok.", "route", "status", "code")
REQUEST_TIME = _timer("request", "From a request's headers to the end of its answer.", "route")
QUEUE_TIME = _timer("queue", "Time that a job waited for a worker.", "pool")
STAGE_TIME = _timer("compile_stage", "Time in each stage of a compile.", "stage")
KERNEL_TIME = _timer("kernel", "Time inside a kernel.")
CACHE_HITS = _counter("cache_hits", "Kernels and resident arrays that were found.", "kind", "tier")
CACHE_MISSES = _counter("cache_misses", "Kernels that were compiled, and ids that no tier had.", "kind")
CACHE_DEGRADED = _gauge("cache_degraded", "1 while Redis or the cache folder fails.")
QUEUE_DEPTH = _gauge("queue_depth", "Jobs that wait for a worker.", "pool")
BUSY_WORKERS = _gauge("busy_workers", "Workers that have a job.", "pool")
WORKER_RESTARTS = _counter("worker_restarts", "Workers that were replaced, for any reason.", "pool")
HELD_BYTES = _gauge("held_bytes", "Bytes of uploads and unsent answers.")
