"""Operations that run on a store beside its schedulers: the agent, the audit and the pinning upgrade."""

from numasched.operations._agent.agent import Agent
from numasched.operations._audit.audit import audit
from numasched.operations._audit.report import AuditFinding, AuditReport
from numasched.operations._reshape.reshape import ConvertedClaim, Reshape, reshape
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
