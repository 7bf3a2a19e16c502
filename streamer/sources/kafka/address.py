"""Addresses of topics: kafka://HOST:PORT[,HOST:PORT]/TOPIC[,TOPIC]."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from streamer.errors import InputError

SCHEME = "kafka://"
_FORM = "write it like kafka://HOST:PORT/TOPIC, with commas between several servers or topics"
_SERVER = re.compile(r"(?:[\w.-]+|\[[0-9a-f:.]+\]):(\d{1,5})", re.ASCII)
_TOPIC = re.compile(r"[\w.-]{1,249}", re.ASCII)


class Topics(NamedTuple):
    servers: tuple[str, ...]  # each HOST:PORT
    names: tuple[str, ...]  # sorted

    def __str__(self) -> str:
        return f"{SCHEME}{','.join(self.servers)}/{','.join(self.names)}"


def is_kafka(source: str) -> bool:
    return source.lower().startswith(SCHEME)


def parse_topics(urls: Iterable[str]) -> Topics:
    """The topics of one or more addresses, which must be of one cluster."""
    first, *others = map(_parse, urls)
    servers, names = dict.fromkeys(first.servers), set(first.names)
    for other in others:
        if servers.keys().isdisjoint(other.servers):
            raise InputError(
                f"{first} and {other} have no server in common, and a run reads one cluster; "
                "give the same servers in each"
            )
        servers |= dict.fromkeys(other.servers)
        names.update(other.names)
    return Topics(tuple(servers), tuple(sorted(names)))


def _parse(url: str) -> Topics:
    if re.search(r"[@?=;#]", url):
        # The address is not repeated, as it may hold a password.
        raise InputError(
            "a Kafka address cannot hold credentials or options; set kafka.sasl and "
            "kafka.username, and give the password in STREAMER_KAFKA_PASSWORD"
        )
    if not is_kafka(url):
        raise InputError(f"{url}: this is not a Kafka address; {_FORM}")
    authority, _, path = url[len(SCHEME) :].partition("/")
    servers, names = authority.lower().split(","), path.removesuffix("/").split(",")
    for server in servers:
        if not (match := _SERVER.fullmatch(server)) or not 0 < int(match[1]) < 2**16:
            raise InputError(f"a Kafka address needs a host and a port; {_FORM}")
    if not all(map(_TOPIC.fullmatch, names)):
        raise InputError(f"{url}: a topic is named with letters, digits and . _ -; {_FORM}")
    return Topics(tuple(servers), tuple(names))
