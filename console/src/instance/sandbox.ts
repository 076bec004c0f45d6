import type { Info, Instance, InstanceRecord } from "towline";

/** What each of an instance's views is given. */
export interface Sandbox {
  instance: Instance;
  record: InstanceRecord;
  info: Info;
}
