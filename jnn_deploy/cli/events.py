"""The flags for lines, zones and events, which several commands share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import click

from jnn_deploy._support.names import canonical
from jnn_deploy.cli import common
from jnn_deploy.cli.values import PATH, STDOUT
from jnn_deploy.errors import JnnError, require

if TYPE_CHECKING:
    from jnn_deploy.events.receivers import Receiver
    from jnn_deploy.events.regions import Regions
    from jnn_deploy.outputs.event_sink import EventSink, Records


def _regions(line: Sequence[str], zone: Sequence[str], dwell: Sequence[str]) -> "Regions":
    from jnn_deploy.events.regions import Line, Regions, Zone

    lines = {}
    for name, source, numbers in _parsed(line, "--line"):
        if len(numbers) != 4:
            raise JnnError(f"--line {name} has {len(numbers)} numbers", "give X1,Y1,X2,Y2")
        x1, y1, x2, y2 = numbers
        lines[name] = Line((x1, y1), (x2, y2), source=source)
    zones = {}
    for name, source, numbers in _parsed(zone, "--zone"):
        if len(numbers) % 2:
            raise JnnError(f"--zone {name} has {len(numbers)} numbers", "give X,Y for each corner")
        corners = list(zip(numbers[::2], numbers[1::2], strict=True))
        zones[name] = Zone(corners, source=source)
    for name, _, numbers in _parsed(dwell, "--dwell"):
        if name not in zones or len(numbers) != 1:
            raise JnnError(f"--dwell {name} does not fit a --zone", "write it as ZONE=SECONDS")
        zones[name] = replace(zones[name], dwell=numbers[0])
    return Regions(lines, zones)


class _NamedNumbers(NamedTuple):
    name: str
    source: str | None
    numbers: list[float]


def _parsed(texts: Sequence[str], flag: str) -> list[_NamedNumbers]:
    """From each NAME[@SOURCE]=N,N,..."""
    by_name: dict[str, _NamedNumbers] = {}
    for text in texts:
        label, _, rest = text.rpartition("=")
        name, _, source = canonical(label).partition("@")
        try:
            numbers = [float(part) for part in rest.replace(",", " ").split()]
        except ValueError:
            numbers = []
        if not (name and numbers):
            raise JnnError(f"{flag} {text} is not understood", "write NAME= and then the numbers")
        if name in by_name:
            raise JnnError(f"{flag} {name} is given twice", "give each its own name")
        by_name[name] = _NamedNumbers(name, source or None, numbers)
    return list(by_name.values())


regions_group = common.group(
    "regions",
    _regions,
    click.option(
        "--line",
        multiple=True,
        metavar="NAME[@SOURCE]=X1,Y1,X2,Y2",
        help="Count what crosses it. Forward is from its left to its right.",
    ),
    click.option(
        "--zone",
        multiple=True,
        metavar="NAME[@SOURCE]=X,Y,X,Y,...",
        help="Count what enters and leaves this polygon.",
    ),
    click.option(
        "--dwell",
        multiple=True,
        metavar="ZONE=SECONDS",
        help="Give an event when an object stays in that zone for so long.",
    ),
)


@dataclass(frozen=True)
class Delivery:
    """Where events go."""

    events: Path | None = None
    snapshots: Path | None = None
    webhook: str | None = None
    mqtt: str | None = None
    outbox: Path | None = None

    @property
    def sends(self) -> bool:
        return bool(self.events or self.snapshots or self.webhook or self.mqtt)

    @property
    def file(self) -> Path | None:
        return None if self.events == STDOUT else self.events

    def sink(
        self, regions: "Regions", tell: "Callable[[Records], None] | None", *, append: bool
    ) -> "EventSink":
        """`tell` gets the events' records too."""
        from jnn_deploy.events.receivers import Webhook
        from jnn_deploy.events.watching import Events
        from jnn_deploy.outputs.event_sink import EventSink

        receivers: list[Receiver] = []
        if self.webhook:
            receivers.append(Webhook(self.webhook))
        if self.mqtt:
            require("paho.mqtt.client", "events", "--mqtt")
            from jnn_deploy.events.mqtt import Mqtt

            receivers.append(Mqtt(self.mqtt))
        return EventSink(
            Events(regions.lines, regions.zones),
            path=self.file,
            append=append,
            snapshots=self.snapshots,
            receivers=receivers,
            outbox=self.outbox,
            tell=tell,
        )


delivery_group = common.group(
    "delivery",
    Delivery,
    click.option("--events", type=PATH, help="A line of JSON for each event; - is stdout."),
    click.option("--snapshots", type=PATH, help="A folder for a picture of each event."),
    click.option(
        "--webhook", metavar="URL", help="POST each event. JNN_WEBHOOK_TOKEN may hold a token."
    ),
    click.option(
        "--mqtt",
        metavar="mqtt[s]://[USER@]HOST[/PREFIX]",
        help="Publish each event. JNN_MQTT_PASSWORD may hold the password.",
    ),
    click.option(
        "--outbox",
        type=PATH,
        help="The folder where events wait for the webhook or the broker.",
    ),
)
