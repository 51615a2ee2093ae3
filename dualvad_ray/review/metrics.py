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
    add("watch_keeps_up", "1 if a watch is running and keeps up.", "", [("", status.keeps_up)])
    cameras, receivers = status.cameras, status.receivers
    add(
        "camera_up",
        "1 if usable footage arrives from the camera.",
        "camera",
        ((c.camera, status.running and not c.problem) for c in cameras),
    )
    add(
        "camera_lag_seconds",
        "Seconds that the camera's footage waits to be scanned.",
        "camera",
        ((c.camera, c.lag_seconds) for c in cameras),
    )
    heard = ((c.camera, c.last_footage.timestamp()) for c in cameras if c.last_footage)
    add(
        "camera_last_footage_timestamp_seconds",
        "Unix time at which the camera's footage last arrived.",
        "camera",
        heard,
    )
    add(
        "receiver_up",
        "1 if the receiver accepts alerts.",
        "receiver",
        ((r.receiver, not r.problem) for r in receivers),
    )
    add(
        "receiver_waiting_alerts",
        "Alerts queued for the receiver.",
        "receiver",
        ((r.receiver, r.waiting) for r in receivers),
    )
    delivered = ((r.receiver, r.last_delivery.timestamp()) for r in receivers if r.last_delivery)
    add(
        "receiver_last_delivery_timestamp_seconds",
        "Unix time at which the receiver last accepted an alert.",
        "receiver",
        delivered,
    )
    if status.disk:
        add("disk_free_bytes", "Free bytes on the run's disk.", "", [("", status.disk.free_bytes)])
        add("disk_total_bytes", "Size of the run's disk in bytes.", "", [("", status.disk.total_bytes)])
    return generate_latest(registry)
