"""What the runner knows of an attempt's files. The file uses, the hashes and the review are all worked out from it."""

from dataclasses import dataclass

from jupysweep.trial.node.project.node_project import NodeProject
from jupysweep.trial.node.project.notes import Notes
from jupysweep.trial.node.project.own_folder import OwnFolder
from jupysweep.trial.node.project.unseen import UnseenChanges
from jupysweep.trial.protocol import Code, FileRules


@dataclass(frozen=True)
class Observations:
    """Where an attempt runs, and what has been seen of its files so far.

    Attributes:
        sweep: The sweep's folder on this node.
        own: The trial's own folder, unless it runs in the project.
        notes: What its Python processes have noted.
        unseen: What scans of sizes and times have shown.
    """

    code: Code
    rules: FileRules
    sweep: str
    project: NodeProject
    own: OwnFolder | None
    notes: Notes
    unseen: UnseenChanges
