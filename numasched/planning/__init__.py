"""Questions about a fleet, answered by dry runs of the real scheduler."""

from numasched.planning._apply import Applied, apply_plan
from numasched.planning._capacity.capacity import Capacity, Limit, capacity
from numasched.planning._capacity.fill import HostCapacity
from numasched.planning._capacity.gangs import GangCapacity, gang_capacity
from numasched.planning._drain.drain import Drain, Failure, drain, unabsorbed_failures
from numasched.planning._hosts_needed.hosts_needed import HostsNeeded, hosts_needed
from numasched.planning._lint.keys import Finding
from numasched.planning._lint.lint import lint
from numasched.planning._make_room.search import Room, RoomOutcome, make_room
from numasched.planning._movable import Stuck
from numasched.planning._plan import Move, Outage, Plan, load_plan
from numasched.planning._rebalance.rebalance import Rebalancing, rebalance
from numasched.planning._simulate.fleets import load_nodes, uniform_fleet
from numasched.planning._simulate.plot import plot_simulations
from numasched.planning._simulate.results import Sample, Simulation
from numasched.planning._simulate.simulate import simulate
from numasched.planning._simulate.trace import Arrival, load_trace
from numasched.planning._waves.waves import Maintenance, Wave, maintenance_waves

__all__ = [
    "Applied",
    "Arrival",
    "Capacity",
    "Drain",
    "Failure",
    "Finding",
    "GangCapacity",
    "HostCapacity",
    "HostsNeeded",
    "Limit",
    "Maintenance",
    "Move",
    "Outage",
    "Plan",
    "Rebalancing",
    "Room",
    "RoomOutcome",
    "Sample",
    "Simulation",
    "Stuck",
    "Wave",
    "apply_plan",
    "capacity",
    "drain",
    "gang_capacity",
    "hosts_needed",
    "lint",
    "load_nodes",
    "load_plan",
    "load_trace",
    "maintenance_waves",
    "make_room",
    "plot_simulations",
    "rebalance",
    "simulate",
    "unabsorbed_failures",
    "uniform_fleet",
]
