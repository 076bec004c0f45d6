"""Send files and prompts into sandboxes through a Towline frontend."""

from ._async.client import AsyncClient
from ._async.files import AsyncFiles
from ._async.instance import AsyncCreatedInstance, AsyncInstance
from ._async.sessions import AsyncSessions
from ._attachments import Attachment, InlineFile
from ._errors import ApiError, ConnectionLost, TowlineError
from ._local import Progress
from ._models import (
    Event,
    FileItem,
    Info,
    InstanceRecord,
    Listing,
    Reply,
    SavedFile,
    Session,
    Uploaded,
)
from ._sync.client import Client
from ._sync.files import Files
from ._sync.instance import CreatedInstance, Instance
from ._sync.sessions import Sessions

__all__ = [
    "ApiError",
    "AsyncClient",
    "AsyncCreatedInstance",
    "AsyncFiles",
    "AsyncInstance",
    "AsyncSessions",
    "Attachment",
    "Client",
    "ConnectionLost",
    "CreatedInstance",
    "Event",
    "FileItem",
    "Files",
    "Info",
    "InlineFile",
    "Instance",
    "InstanceRecord",
    "Listing",
    "Progress",
    "Reply",
    "SavedFile",
    "Session",
    "Sessions",
    "TowlineError",
    "Uploaded",
]
