"""Looking at the fabric, and controlling a switch's ports.

Each method imports its own operation, which keeps the start-up of other commands short.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from ibspark.api.base import Connection, Target, Targeted
from ibspark.ops.events import Confirm, Progress
from ibspark.ops.session import Operator

if TYPE_CHECKING:
    from ibspark.fabric.topology import Topology
    from ibspark.ops.checks import Check
    from ibspark.ops.counters import CounterReport
    from ibspark.ops.ping import Ping
    from ibspark.ops.ports import Action, PortChange, PortReport
    from ibspark.ops.services import IoUnit, Service, SubnetManager
    from ibspark.ops.views import LinkView, NodeView, PortView, View


class FabricViews(Connection):
    """A view covers the whole fabric or, given a `target`, that one node."""

    def discover(self) -> Topology:
        return self._run(self._session.subnet.discover())

    def nodes(self, target: Target | None = None) -> View[NodeView]:
        from ibspark.ops.views import view_nodes

        return self._run(view_nodes(self._session, target))

    def ports(self, target: Target | None = None) -> View[PortView]:
        from ibspark.ops.views import view_ports

        return self._run(view_ports(self._session, target))

    def links(self, target: Target | None = None) -> View[LinkView]:
        from ibspark.ops.views import view_links

        return self._run(view_links(self._session, target))

    def subnet_managers(self, target: Target | None = None) -> View[SubnetManager]:
        from ibspark.ops.services import view_managers

        return self._run(view_managers(self._session, target))

    def services(self, target: Target | None = None) -> View[Service]:
        from ibspark.ops.services import view_services

        return self._run(view_services(self._session, target))

    def io_units(self, target: Target | None = None) -> View[IoUnit]:
        from ibspark.ops.services import view_io_units

        return self._run(view_io_units(self._session, target))

    def ping(self, target: Target, count: int = 3) -> Ping:
        from ibspark.ops.ping import ping

        return self._run(ping(self._session, target, count))

    def doctor(self) -> list[Check]:
        """The checks that need a connection. `ibspark.doctor` adds the host's."""
        from ibspark.ops.checks import check_fabric

        return self._run(check_fabric(self._session))


class PortControl(Targeted):
    def port(self, number: int, *, peer: bool = True) -> PortReport:
        from ibspark.ops.ports import query_port

        connection = self._connection
        return connection._run(query_port(connection._session, self._target, number, peer))

    def change_port(
        self,
        number: int,
        action: Action,
        speed: int | str = "all",
        *,
        cut_own_path: bool = False,
        confirm: Confirm | None = None,
        progress: Progress | None = None,
        dry_run: bool = False,
    ) -> PortChange:
        """Enable, disable or reset a port, or with the action "speed" enable just `speed`.

        `confirm` is asked if nodes would lose their path; without it the answer is no.
        """
        from ibspark.ops.ports import change_port

        session, operator = self._connection._session, Operator(progress, confirm, dry_run)
        return self._connection._run(
            change_port(session, self._target, number, action, speed, cut_own_path, operator)
        )

    def counters(self, port: int | None = None) -> CounterReport:
        from ibspark.ops.counters import read_counters

        return self._run(read_counters, port)

    def clear_counters(
        self, port: int | None = None, *, progress: Progress | None = None, dry_run: bool = False
    ) -> CounterReport:
        """Gives the values from before."""
        from ibspark.ops.counters import clear_counters

        return self._run(clear_counters, port, Operator(progress, dry_run=dry_run))
