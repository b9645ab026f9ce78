"""Show the devices, the versions, and what the sandbox enforces on this machine."""

import json
from dataclasses import dataclass, field

from elmjax.cli import job
from elmjax.cli.flags import Switch, given_flags
from elmjax.core import printable
from elmjax.runtime.hosts.cluster import Hosts


@dataclass(frozen=True)
class Arguments:
    json: Switch = False
    """Print one JSON object."""
    hosts: Hosts = field(default_factory=Hosts)


def main(arguments: list[str]) -> None:
    job.join(given := given_flags(arguments, "elmjax doctor", __doc__, Arguments))
    from elmjax.runtime.doctor import examine

    findings = examine()
    if given.get("json"):
        return print(json.dumps(findings))
    for title, rows in findings.items():
        print(title.capitalize())
        for name, value in rows.items():
            print(printable(f"  {name:<34}{value}"))
    return None
