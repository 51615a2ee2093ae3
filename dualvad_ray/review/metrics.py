"""The status of a `watch` as Prometheus reads it."""

from collections.abc import Iterable

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from dualvad_ray.store.watch_status import Status


def as_metrics(status: Status) -> bytes:
    registry = CollectorRegistry()

    def add(name: str, words: str, label: str, values: Iterable[tuple[str, float]]) -> None:
        gauge = Gauge(f"dualvad_{name}", words, [label] if label else [], registry=registry)
        for subject, value in values:
            (gauge.labels(subject) if label else gauge).set(value)

    add("watch_running", "1 if a watch is running.", "", [("", status.running)])
    add("watch_keeps_up", "1 if it also keeps up.", "", [("", status.keeps_up)])
    cameras, receivers = status.cameras, status.receivers
    add(
        "camera_up",
        "1 if a camera is seen.",
        "camera",
        ((c.camera, status.running and not c.problem) for c in cameras),
    )
    add(
        "camera_lag_seconds",
        "How long its footage waits.",
        "camera",
        ((c.camera, c.lag_seconds) for c in cameras),
    )
    heard = ((c.camera, c.last_footage.timestamp()) for c in cameras if c.last_footage)
    add("camera_last_footage_timestamp_seconds", "When its footage last came.", "camera", heard)
    add("receiver_up", "1 unless it fails.", "receiver", ((r.receiver, not r.problem) for r in receivers))
    add("receiver_waiting_alerts", "Its queue.", "receiver", ((r.receiver, r.waiting) for r in receivers))
    delivered = ((r.receiver, r.last_delivery.timestamp()) for r in receivers if r.last_delivery)
    add("receiver_last_delivery_timestamp_seconds", "When it last took an alert.", "receiver", delivered)
    if status.disk:
        add("disk_free_bytes", "The room on the run's disk.", "", [("", status.disk.free_bytes)])
        add("disk_total_bytes", "The size of that disk.", "", [("", status.disk.total_bytes)])
    return generate_latest(registry)
