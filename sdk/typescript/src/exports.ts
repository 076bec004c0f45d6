// What both entries export.

export type { ListOptions, Scope, Snapshots } from "./client.js";
export type { Command, CommandOptions, Completed, ExecEvent, ExecOptions } from "./commands.js";
export type { CreateOptions } from "./creation.js";
export { ApiError, ConnectionLost, type Reason, TowlineError } from "./errors.js";
export type * from "./events.js";
export type {
  FileOptions,
  FilePage,
  ListFilesOptions,
  Listing,
  Opened,
  ReadOptions,
  SearchOptions,
  WriteOptions,
  Written,
} from "./files.js";
export type { Attachment, InputOptions } from "./input.js";
export type { Info, Stats } from "./instance.js";
export type * as api from "./openapi.js";
export type {
  Gateway,
  Instance as InstanceRecord,
  InstanceStatus,
  Item as FileItem,
  JoinKey,
  ListeningPort,
  Preview,
  Process as ProcessRecord,
  Snapshot,
  Template,
  Turn as SessionRecord,
} from "./openapi.js";
export type { Output } from "./output.js";
export type { Page } from "./page.js";
export type { Ports, Previews } from "./ports.js";
export type { Processes, StartOptions } from "./processes.js";
export { isTransient } from "./retry.js";
export type { FollowOptions, Sessions } from "./sessions.js";
export type { Content, Progress } from "./source.js";
export type { AttachOptions, Terminal, TerminalEvent, TerminalOptions } from "./terminal.js";
export type { Abortable } from "./time.js";
export type { Change } from "./watch.js";
