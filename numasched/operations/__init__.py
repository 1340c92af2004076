"""Work on a store beside its schedulers."""

from numasched.operations._agent import Agent
from numasched.operations._audit import AuditFinding, AuditReport, audit
from numasched.operations._reshape import ConvertedClaim, Reshape, reshape
from numasched.operations._upgrade import RequestMigration, UpgradeStatus, migrate_requests, upgrade_status

__all__ = [
    "Agent",
    "AuditFinding",
    "AuditReport",
    "ConvertedClaim",
    "RequestMigration",
    "Reshape",
    "UpgradeStatus",
    "audit",
    "migrate_requests",
    "reshape",
    "upgrade_status",
]
