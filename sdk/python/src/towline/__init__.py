"""Send files and prompts into sandboxes through a Towline frontend."""

from ._async.client import AsyncClient
from ._async.files import AsyncFiles
from ._async.instance import AsyncCreatedInstance, AsyncInstance
from ._async.ports import AsyncPorts, AsyncPreviews
from ._async.processes import AsyncProcesses
from ._async.sessions import AsyncSessions
from ._async.snapshots import AsyncSnapshots
from ._attachments import Attachment, InlineFile
from ._commands import Completed, Output, ProcessRecord
from ._errors import ApiError, ConnectionLost, TowlineError
from ._launch import Snapshot, Stats, Template
from ._local import Progress
from ._models import (
    Change,
    Event,
    FileItem,
    Gateway,
    Info,
    InstanceRecord,
    JoinKey,
    Listing,
    Match,
    Matches,
    MintedToken,
    Reply,
    SavedFile,
    Session,
    Unpacked,
    Uploaded,
)
from ._ports import ListeningPort, PortProcess, Preview
from ._sync.client import Client
from ._sync.files import Files
from ._sync.instance import CreatedInstance, Instance
from ._sync.ports import Ports, Previews
from ._sync.processes import Processes
from ._sync.sessions import Sessions
from ._sync.snapshots import Snapshots

__all__ = [
    "ApiError",
    "AsyncClient",
    "AsyncCreatedInstance",
    "AsyncFiles",
    "AsyncInstance",
    "AsyncPorts",
    "AsyncPreviews",
    "AsyncProcesses",
    "AsyncSessions",
    "AsyncSnapshots",
    "Attachment",
    "Change",
    "Client",
    "Completed",
    "ConnectionLost",
    "CreatedInstance",
    "Event",
    "FileItem",
    "Files",
    "Gateway",
    "Info",
    "InlineFile",
    "Instance",
    "InstanceRecord",
    "JoinKey",
    "ListeningPort",
    "Listing",
    "Match",
    "Matches",
    "MintedToken",
    "Output",
    "PortProcess",
    "Ports",
    "Preview",
    "Previews",
    "ProcessRecord",
    "Processes",
    "Progress",
    "Reply",
    "SavedFile",
    "Session",
    "Sessions",
    "Snapshot",
    "Snapshots",
    "Stats",
    "Template",
    "TowlineError",
    "Unpacked",
    "Uploaded",
]
