"""What an audit returns."""

from __future__ import annotations

import attrs

from numasched.errors import printable, some_of


@attrs.frozen
class AuditFinding:
    """One problem that an `audit` found. `str` describes it in a sentence.

    ``kind`` is ``missing``, ``deleted``, ``offloaded``, ``failed``, ``abandoned-move``, ``wrong-host``,
    ``unclaimed``, ``on-two-hosts``, ``layout-changed``, ``slot-failed``, ``waiting``, ``given-twice``,
    ``overfull``, ``misplaced``, ``scope-broken``, ``scopes-disagree``, ``hardware-missing`` or
    ``hardware-changed``. ``remedy`` is ``release``, ``confirm`` or ``revert``, or None if an operator must
    decide. ``done`` says whether the audit has applied it.
    """

    kind: str
    instances: tuple[str, ...]
    hosts: tuple[str, ...]
    problem: str
    remedy: str | None = None
    done: bool = False

    def __str__(self) -> str:
        return printable(f"{some_of(list(self.instances))} ({', '.join(self.hosts)}): {self.problem}")


@attrs.frozen
class AuditReport:
    """The result of an `audit`: its ``findings``, and the number of ``instances`` that have claims.

    ``spared`` are those that would have been findings, but whose claims are too recent to be audited or
    have changed during the audit.
    """

    instances: int
    findings: tuple[AuditFinding, ...]
    spared: tuple[str, ...]

    @property
    def clean(self) -> bool:
        """Whether nothing is left to do."""
        return all(finding.done for finding in self.findings)
