// Generated from the frontend's /openapi.json by `npm run generate`.

export type InstanceStatus = "pending" | "running" | "disconnected" | "failed" | "stopped";
export type ItemType = "file" | "directory";
export type TurnStatus = "running" | "done" | "failed" | "cancelled" | "interrupted";
export type ChangeKind = "created" | "modified" | "removed";
export type Command = string | string[];
export type ProcessStatus = "running" | "exited";

export interface Routes {
  "GET /healthz": {
    query: never;
    body: never;
    answer: {
      code: 200;
      status: "ok";
    };
  };
  "GET /readyz": {
    query: never;
    body: never;
    answer: {
      code: 200;
      status: "ready";
    };
  };
  "GET /openapi.json": {
    query: never;
    body: never;
    answer: {
      [k: string]: unknown;
    };
  };
  "GET /metrics": {
    query: never;
    body: never;
    answer: never;
  };
  "GET /tunnel": {
    query: never;
    body: never;
    answer: never;
  };
  "GET /api/e2b": {
    query: never;
    body: never;
    answer: {
      code: 200;
      /**
       * The port of `e2b_listen`
       */
      port: number;
    };
  };
  "POST /api/agent": {
    query: never;
    /**
     * `runtime_spec`, `template` or `snapshot` has the frontend launch a container. `workspace`,
     * `env_vars` and `agent` apply only then, and win over those inside `runtime_spec`
     */
    body: {
      /**
       * Unique within the tenant and namespace
       */
      name?: string | null;
      namespace?: string | null;
      labels?: {
        [k: string]: string;
      } | null;
      ttl?: number | string | null;
      /**
       * Launch with this template's settings, but for those that are given
       */
      template?: string | null;
      /**
       * The ID or name of a snapshot, whose files and settings it starts with
       */
      snapshot?: string | null;
      /**
       * Stop it after this long with no request, open stream or running turn. A request wakes it
       */
      idle_stop?: number | string | null;
      /**
       * What it may reach through the frontend, in place of what its template or snapshot may
       */
      gateway?: {
        /**
         * The names of the operator's services
         */
        services?: string[];
        /**
         * What its proxy reaches: `HOST`, `*.DOMAIN`, or either with `:PORT`. Without one, 80 and 443
         */
        hosts?: string[];
      } | null;
      /**
       * With this, the frontend starts a container for the instance
       */
      runtime_spec?: {
        rootfs?: {
          /**
           * The image. A template or a snapshot has its own
           */
          imageurl?: string;
          /**
           * `NAME`, `UID` or `UID:GID`
           */
          user?: string | null;
        };
        /**
         * In thousandths of a core
         */
        cpu?: number | null;
        /**
         * In MB
         */
        memory?: number | null;
        /**
         * Processes and threads
         */
        processes?: number | null;
        /**
         * Argument lists, started in order as background processes
         */
        cmds?: string[][] | null;
        probes?: {
          startup?: {
            tcpSocket?: {
              /**
               * The instance is not `running` until this port accepts a connection
               */
              port?: number | null;
            } | null;
          } | null;
        } | null;
        /**
         * `default` or `none`
         */
        network?: string | null;
        /**
         * The container's working directory: `/workspace` by default
         */
        workspace?: string | null;
        /**
         * The environment of the executor and of all that it starts
         */
        env_vars?: {
          [k: string]: string;
        } | null;
        agent?: {
          /**
           * The command line that runs the agent
           */
          command?: string | null;
          /**
           * `text`, `jsonl` or `acp`
           */
          protocol?: string | null;
        } | null;
        /**
         * Run the executor as root, and the work as the container's user unless a request names another
         */
        switch_users?: boolean | null;
      } | null;
      /**
       * The container's working directory: `/workspace` by default
       */
      workspace?: string | null;
      /**
       * The environment of the executor and of all that it starts
       */
      env_vars?: {
        [k: string]: string;
      } | null;
      agent?: {
        /**
         * The command line that runs the agent
         */
        command?: string | null;
        /**
         * `text`, `jsonl` or `acp`
         */
        protocol?: string | null;
      } | null;
      /**
       * Run the executor as root, and the work as the container's user unless a request names another
       */
      switch_users?: boolean | null;
    };
    answer: {
      code: 200;
      instance_id: string;
      /**
       * The secret with which an executor joins as this instance
       */
      join: string;
      /**
       * The request's fields that had no effect
       */
      ignored?: string[];
    };
  };
  "GET /api/agent": {
    query: {
      name?: string;
      namespace?: string;
      status?: "pending" | "running" | "disconnected" | "failed" | "stopped";
      label?: string[];
      limit?: number;
      after?: string;
    };
    body: never;
    answer: {
      code: 200;
      instances: Instance[];
      /**
       * The `after` of the next page, if there is one
       */
      next?: string;
    };
  };
  "GET …": {
    query: never;
    body: never;
    answer: {
      code: 200;
      instance: Instance;
    };
  };
  "DELETE …": {
    query: never;
    body: never;
    answer: {
      code: 200;
      status: "deleted";
    };
  };
  "POST …/renew": {
    query: {
      ttl?: number | string;
    };
    body: {
      /**
       * The time from now. The query's wins over the body's. Without either, it never ends
       */
      ttl?: number | string | null;
    };
    answer: {
      code: 200;
      instance_id: string;
      expires_at: string | null;
    };
  };
  "POST …/rotate": {
    query: never;
    body: never;
    answer: {
      code: 200;
      instance_id: string;
      /**
       * The secret with which an executor joins as this instance
       */
      join: string;
      /**
       * The request's fields that had no effect
       */
      ignored?: string[];
    };
  };
  "POST …/stop": {
    query: never;
    body: never;
    answer: {
      code: 200;
      instance: Instance;
    };
  };
  "POST …/start": {
    query: never;
    body: never;
    answer: {
      code: 200;
      instance: Instance;
    };
  };
  "POST …/snapshots": {
    query: never;
    body: {
      /**
       * Unique within the tenant
       */
      name?: string | null;
    };
    answer: {
      code: 200;
      snapshot_id: string;
      name: string | null;
      tenant: string;
      /**
       * The instance that it was taken of, which may be gone
       */
      instance_id: string;
      /**
       * The image that the first of its ancestors started from
       */
      image: string;
      created_at: string;
    };
  };
  "GET /api/snapshots": {
    query: never;
    body: never;
    answer: {
      code: 200;
      snapshots: Snapshot[];
    };
  };
  "DELETE /api/snapshots/{snapshot_id}": {
    query: never;
    body: never;
    answer: {
      code: 200;
      status: "deleted";
    };
  };
  "GET /api/templates": {
    query: never;
    body: never;
    answer: {
      code: 200;
      templates: Template[];
    };
  };
  "GET …/stats": {
    query: never;
    body: never;
    /**
     * The container's own figures where there is one, and otherwise the machine's. Sizes are in bytes
     */
    answer: {
      code: 200;
      /**
       * Used since it started
       */
      cpu_seconds: number;
      /**
       * In cores
       */
      cpu_limit: number;
      /**
       * Without the file cache that the kernel can drop
       */
      memory_used: number;
      memory_limit: number;
      /**
       * Of the file system that holds the workspace
       */
      disk_used: number;
      disk_total: number;
      /**
       * Processes and threads
       */
      processes: number;
      /**
       * The processes that were killed for want of memory
       */
      oom_kills: number;
    };
  };
  "PUT …/gateway": {
    query: never;
    /**
     * What a sandbox may reach through the frontend, of all that the operator allows
     */
    body: {
      /**
       * The names of the operator's services
       */
      services?: string[];
      /**
       * What its proxy reaches: `HOST`, `*.DOMAIN`, or either with `:PORT`. Without one, 80 and 443
       */
      hosts?: string[];
    };
    answer: {
      code: 200;
      gateway: Gateway;
    };
  };
  "POST /api/join-keys": {
    query: never;
    body: {
      /**
       * Given to each instance
       */
      labels?: {
        [k: string]: string;
      } | null;
      /**
       * The most instances at once
       */
      max_instances?: number | null;
      /**
       * How long the key admits new executors
       */
      ttl?: number | string | null;
      /**
       * Given to each instance
       */
      gateway?: {
        /**
         * The names of the operator's services
         */
        services?: string[];
        /**
         * What its proxy reaches: `HOST`, `*.DOMAIN`, or either with `:PORT`. Without one, 80 and 443
         */
        hosts?: string[];
      } | null;
    };
    answer: {
      code: 200;
      key_id: string;
      join: string;
    };
  };
  "GET /api/join-keys": {
    query: never;
    body: never;
    answer: {
      code: 200;
      keys: JoinKey[];
    };
  };
  "DELETE /api/join-keys/{key}": {
    query: never;
    body: never;
    answer: {
      code: 200;
      status: "deleted";
    };
  };
  "POST /api/tokens": {
    query: never;
    body: {
      /**
       * The instance to confine it to
       */
      instance?: string | null;
      /**
       * Scopes, separated by spaces
       */
      scope?: string | null;
      /**
       * Makes it a link to this one file
       */
      path?: string | null;
      ttl: number | string;
    };
    answer: {
      code: 200;
      token: string;
      jti: string;
      expires_at: string;
    };
  };
  "POST /api/tokens/revoke": {
    query: never;
    /**
     * Has either `jti` or `before`
     */
    body: {
      [k: string]: unknown;
    } & {
      /**
       * One token's ID
       */
      jti?: string | null;
      /**
       * All tokens issued before this time, in seconds since 1970
       */
      before?: number | null;
      /**
       * For the operator: whose tokens
       */
      tenant?: string | null;
    };
    answer: {
      code: 200;
      status: "revoked";
    };
  };
  "POST /api/ssh-keys": {
    query: never;
    body: {
      /**
       * One line, as in `authorized_keys`
       */
      public_key: string;
    };
    answer: {
      code: 200;
      key_id: string;
    };
  };
  "GET /api/ssh-keys": {
    query: never;
    body: never;
    answer: {
      code: 200;
      keys: SshKey[];
    };
  };
  "DELETE /api/ssh-keys/{key}": {
    query: never;
    body: never;
    answer: {
      code: 200;
      status: "deleted";
    };
  };
  "POST …/files/upload": {
    query: {
      path?: string;
      mode?: string;
      sha256?: string;
      in_place?: boolean;
      user?: string;
    };
    body: never;
    answer: {
      code: 200;
      success: boolean;
      path: string;
      size: number;
    };
  };
  "PUT …/files/upload": {
    query: {
      path: string;
      mode?: string;
      sha256?: string;
      in_place?: boolean;
      user?: string;
    };
    body: never;
    answer: {
      code: 200;
      success: boolean;
      path: string;
      size: number;
    };
  };
  "GET …/files/download": {
    query: {
      path: string;
      user?: string;
    };
    body: never;
    answer: never;
  };
  "GET …/files/list": {
    query: {
      path: string;
      recursive?: boolean;
      max_depth?: number;
      after?: string;
      user?: string;
    };
    body: never;
    answer: {
      code: 200;
      truncated: boolean;
      next?: string;
      /**
       * The directories that could not be read
       */
      unreadable?: string[];
      items: Item[];
    };
  };
  "POST …/files/mkdir": {
    query: {
      path: string;
      mode?: string;
      recursive?: boolean;
      user?: string;
    };
    body: never;
    answer: {
      code: 200;
      success: boolean;
      path: string;
      /**
       * False if it was there already
       */
      created: boolean;
    };
  };
  "GET …/files/stat": {
    query: {
      path: string;
      user?: string;
    };
    body: never;
    answer: {
      code: 200;
      item: Item;
    };
  };
  "POST …/files/remove": {
    query: {
      path: string;
      recursive?: boolean;
      user?: string;
    };
    body: never;
    answer: {
      code: 200;
      success: boolean;
      path: string;
    };
  };
  "POST …/files/move": {
    query: {
      path: string;
      to: string;
      overwrite?: boolean;
      user?: string;
    };
    body: never;
    answer: {
      code: 200;
      success: boolean;
      path: string;
    };
  };
  "POST …/files/chmod": {
    query: {
      path: string;
      mode: string;
      user?: string;
    };
    body: never;
    answer: {
      code: 200;
      success: boolean;
      path: string;
      /**
       * The twelve bits that `chmod` sets, in octal
       */
      mode: string;
    };
  };
  "GET …/files/archive": {
    query: {
      path: string;
      gzip?: boolean;
      partial?: boolean;
      gitignore?: boolean;
      exclude?: string;
      user?: string;
    };
    body: never;
    answer: never;
  };
  "PUT …/files/archive": {
    query: {
      path: string;
      gzip?: boolean;
      user?: string;
    };
    body: never;
    answer: {
      code: 200;
      success: boolean;
      path: string;
      files: number;
      size: number;
    };
  };
  "GET …/files/manifest": {
    query: {
      path: string;
      gzip?: boolean;
      gitignore?: boolean;
      exclude?: string;
      user?: string;
    };
    body: never;
    answer: never;
  };
  "POST …/files/manifest/compare": {
    query: {
      path: string;
      gzip?: boolean;
      user?: string;
    };
    body: never;
    answer: never;
  };
  "POST …/files/manifest/pack": {
    query: {
      path: string;
      gzip?: boolean;
      user?: string;
    };
    body: never;
    answer: never;
  };
  "GET …/files/watch": {
    query: {
      path: string;
      recursive?: boolean;
      user?: string;
    };
    body: never;
    answer: never;
  };
  "GET …/files/search": {
    query: {
      path: string;
      pattern?: string;
      glob?: string;
      literal?: boolean;
      ignore_case?: boolean;
      gitignore?: boolean;
      limit?: number;
      user?: string;
    };
    body: never;
    answer: {
      code: 200;
      /**
       * There are more matches than the limit
       */
      truncated: boolean;
      /**
       * The first 100 files and directories that could not be read
       */
      unreadable?: string[];
      /**
       * In the order of a listing, and then by line
       */
      matches: Match[];
    };
  };
  "POST …/files/edit": {
    query: {
      path: string;
      user?: string;
    };
    body: {
      /**
       * The exact text to replace. LF and CRLF match each other
       */
      old: string;
      /**
       * What takes its place, with the file's own line ends
       */
      new: string;
      /**
       * Replace every match. Without it, there must be exactly one
       */
      all?: boolean;
    };
    answer: {
      code: 200;
      success: boolean;
      path: string;
      replacements: number;
    };
  };
  "OPTIONS …/files/uploads": {
    query: never;
    body: never;
    answer: never;
  };
  "POST …/files/uploads": {
    query: {
      user?: string;
    };
    body: never;
    answer: {
      code: 201;
      upload_id: string;
    };
  };
  "GET …/files/uploads/{upload}": {
    query: never;
    body: never;
    answer: {
      code: 200;
      upload_id: string;
      offset: number;
      length: number;
    };
  };
  "PATCH …/files/uploads/{upload}": {
    query: never;
    body: never;
    answer: never;
  };
  "POST …/files/uploads/{upload}": {
    query: never;
    body: never;
    answer: never;
  };
  "DELETE …/files/uploads/{upload}": {
    query: never;
    body: never;
    answer: never;
  };
  "POST …/input": {
    query: {
      omit_history?: boolean;
      changes?: boolean;
    };
    body:
      | {
          prompt: string;
          /**
           * Data URLs
           */
          images?: string[] | null;
          files?:
            | {
                name?: string | null;
                /**
                 * Stands for `name`
                 */
                path?: string | null;
                /**
                 * A data URL, or bare base64
                 */
                data: string;
                mime_type?: string | null;
              }[]
            | null;
          session_id?: string | null;
          session?: {
            session_id?: string | null;
            messages?:
              | {
                  [k: string]: unknown;
                }[]
              | null;
          } | null;
          /**
           * Note which of the workspace's files the turn changes. An older executor passes over this,
           * but refuses the query's `changes`
           */
          changes?: boolean | null;
        }
      | {
          payload: {
            prompt: string;
            /**
             * Data URLs
             */
            images?: string[] | null;
            files?:
              | {
                  name?: string | null;
                  /**
                   * Stands for `name`
                   */
                  path?: string | null;
                  /**
                   * A data URL, or bare base64
                   */
                  data: string;
                  mime_type?: string | null;
                }[]
              | null;
            session_id?: string | null;
            session?: {
              session_id?: string | null;
              messages?:
                | {
                    [k: string]: unknown;
                  }[]
                | null;
            } | null;
            /**
             * Note which of the workspace's files the turn changes. An older executor passes over this,
             * but refuses the query's `changes`
             */
            changes?: boolean | null;
          };
          /**
           * An Ed25519 public key, in hex
           */
          from?: string | null;
          signature?: string | null;
        };
    answer:
      | {
          code: 200;
          status: TurnStatus;
          session_id: string;
          result: string;
          duration_ms: number;
          files: Attachment[];
          session: Session;
          warning?: string;
          /**
           * If its input asked for them
           */
          changes?: Change[];
          /**
           * There may be more changes than are listed
           */
          changes_truncated?: boolean;
        }
      | {
          code: 202;
          status: TurnStatus;
          session_id: string;
          files: Attachment[];
        };
  };
  "GET …/ws": {
    query: {
      omit_history?: boolean;
      changes?: boolean;
    };
    body: never;
    answer: never;
  };
  "GET …/ws/input": {
    query: {
      omit_history?: boolean;
      changes?: boolean;
    };
    body: never;
    answer: never;
  };
  "GET …/info": {
    query: never;
    body: never;
    answer: {
      name: string;
      version: string;
      workspace: string;
      accepted_inputs: AcceptedInputs;
    };
  };
  "GET …/health": {
    query: never;
    body: never;
    answer: {
      status: "healthy";
      agent: string;
      /**
       * In seconds
       */
      uptime: number;
      tasks: number;
    };
  };
  "GET …/sessions": {
    query: {
      limit?: number;
      after?: string;
    };
    body: never;
    answer: {
      code: 200;
      sessions: Turn[];
      /**
       * The `after` of the next page, if there is one
       */
      next?: string;
    };
  };
  "GET …/sessions/{sid}": {
    query: never;
    body: never;
    answer: {
      code: 200;
      session_id: string;
      status: TurnStatus;
      prompt: string;
      result: string | null;
      error: string | null;
      warning: string | null;
      files: Attachment[];
      /**
       * In seconds since 1970
       */
      created: number;
      duration_ms: number | null;
      /**
       * If its input asked for them
       */
      changes?: Change[];
      /**
       * There may be more changes than are listed
       */
      changes_truncated?: boolean;
    };
  };
  "GET …/sessions/{sid}/messages": {
    query: never;
    body: never;
    answer: {
      code: 200;
      session_id: string | null;
      messages?: {
        [k: string]: unknown;
      }[];
    };
  };
  "GET …/sessions/{sid}/events": {
    query: {
      omit_history?: boolean;
      changes?: boolean;
    };
    body: never;
    answer: never;
  };
  "POST …/sessions/{sid}/cancel": {
    query: never;
    body: never;
    answer: {
      code: 200;
      session_id: string;
      status: TurnStatus | null;
    };
  };
  "POST …/sessions/{sid}/answer": {
    query: never;
    body: {
      answer: unknown;
      /**
       * The question's `id`, as a string or a number. Without it, the oldest open question
       */
      request_id?: unknown;
    };
    answer: {
      code: 200;
      success: boolean;
    };
  };
  "POST …/exec": {
    query: never;
    body: {
      command: string | string[];
      cwd?: string | null;
      env?: {
        [k: string]: string;
      } | null;
      stdin?: string | null;
      /**
       * In seconds
       */
      timeout?: number | null;
      /**
       * The bytes that are kept of each output. Not for an event stream, which has all of it
       */
      max_output?: number | null;
      /**
       * The name of the user to run it as
       */
      user?: string | null;
    };
    answer: {
      code: 200;
      /**
       * Death by signal N is `-N`
       */
      returncode: number;
      timed_out: boolean;
      /**
       * Something that it left running still held its output, and may have had more to write
       */
      incomplete?: boolean;
      /**
       * The kernel killed it, or the command that it was waiting for, for want of memory
       */
      out_of_memory?: boolean;
      stdout: string;
      stderr: string;
      truncated: boolean;
    };
  };
  "GET …/exec": {
    query: never;
    body: never;
    answer: never;
  };
  "POST …/processes": {
    query: never;
    /**
     * What to run
     */
    body: {
      /**
       * Without it, the user's login shell
       */
      command?: string | string[] | null;
      cwd?: string | null;
      env?: {
        [k: string]: string;
      } | null;
      pty?: {
        cols?: number;
        rows?: number;
        /**
         * Terminal modes, by the opcodes of RFC 4254
         */
        modes?: unknown[][];
      } | null;
      /**
       * Run it as sshd would: in the user's own shell, and hung up on rather than killed
       */
      login?: boolean;
      /**
       * The seconds after which it is killed. Without it there is no limit
       */
      timeout?: number | null;
      /**
       * The name of the user to run it as
       */
      user?: string | null;
    };
    answer: {
      code: 200;
      process_id: string;
    };
  };
  "GET …/processes": {
    query: never;
    body: never;
    answer: {
      code: 200;
      processes: Process[];
    };
  };
  "GET …/processes/{pid}": {
    query: never;
    body: never;
    answer: {
      code: 200;
      process: Process;
    };
  };
  "DELETE …/processes/{pid}": {
    query: never;
    body: never;
    answer: {
      code: 200;
      status: "deleted";
    };
  };
  "GET …/processes/{pid}/output": {
    query: {
      after?: number;
      wait?: number;
    };
    body: never;
    answer: {
      code: 200;
      stdout: string;
      stderr: string;
      /**
       * The `after` of the next request
       */
      next: number;
      /**
       * The bytes since `after` that are no longer kept
       */
      dropped: number;
      returncode: number | null;
      /**
       * As for a command
       */
      incomplete?: boolean;
      /**
       * As for a command
       */
      out_of_memory?: boolean;
      /**
       * It was killed at its `timeout`
       */
      timed_out?: boolean;
    };
  };
  "GET …/processes/{pid}/attach": {
    query: {
      after?: number;
      output?: boolean;
    };
    body: never;
    answer: never;
  };
  "POST …/processes/{pid}/signal": {
    query: {
      signal?: string;
    };
    body: never;
    answer: {
      code: 200;
      success: boolean;
    };
  };
  "POST …/processes/{pid}/input": {
    query: never;
    body: never;
    answer: {
      code: 200;
      success: boolean;
    };
  };
  "POST …/processes/{pid}/eof": {
    query: never;
    body: never;
    answer: {
      code: 200;
      success: boolean;
    };
  };
  "POST …/processes/{pid}/resize": {
    query: {
      cols: number;
      rows: number;
    };
    body: never;
    answer: {
      code: 200;
      success: boolean;
    };
  };
  "GET …/ssh": {
    query: never;
    body: never;
    answer: never;
  };
  "GET …/ports": {
    query: never;
    body: never;
    answer: {
      code: 200;
      /**
       * Lowest first, without those of the executor itself
       */
      ports: ListeningPort[];
    };
  };
  "GET …/tcp/{port}": {
    query: {
      half_close?: boolean;
    };
    body: never;
    answer: never;
  };
  "POST …/previews": {
    query: never;
    body: {
      port: number;
      /**
       * How long it lasts. A day by default
       */
      ttl?: number | string | null;
      /**
       * Let anyone in who knows the address
       */
      public?: boolean | null;
    };
    answer: {
      code: 200;
      preview_id: string;
      /**
       * A private preview's holds its secret only in the answer that made it
       */
      url: string;
      port: number;
      public: boolean;
      created_at: string;
      expires_at: string;
    };
  };
  "GET …/previews": {
    query: never;
    body: never;
    answer: {
      code: 200;
      previews: Preview[];
    };
  };
  "DELETE …/previews/{preview_id}": {
    query: never;
    body: never;
    answer: {
      code: 200;
      status: "deleted";
    };
  };
  "POST …/mcp": {
    query: never;
    /**
     * One JSON-RPC message
     */
    body: {
      [k: string]: unknown;
    };
    /**
     * One JSON-RPC message
     */
    answer: {
      [k: string]: unknown;
    };
  };
  "POST /mcp": {
    query: never;
    /**
     * One JSON-RPC message
     */
    body: {
      [k: string]: unknown;
    };
    /**
     * One JSON-RPC message
     */
    answer: {
      [k: string]: unknown;
    };
  };
}
export interface Instance {
  instance_id: string;
  tenant: string;
  name: string | null;
  namespace: string;
  labels: {
    [k: string]: string;
  };
  created_at: string;
  status: InstanceStatus;
  status_reason: string | null;
  last_seen: string | null;
  /**
   * When a request or stream to it last ended, or now while one is open
   */
  last_activity: string | null;
  /**
   * In seconds
   */
  idle_stop: number | null;
  gateway: Gateway | null;
  executor_version: string | null;
  expires_at: string | null;
  /**
   * The join key that it came from
   */
  join_key: string | null;
  /**
   * The frontend started its container, so it can be stopped, started and give snapshots
   */
  launched: boolean;
}
/**
 * What a sandbox may reach through the frontend, of all that the operator allows
 */
export interface Gateway {
  /**
   * The names of the operator's services
   */
  services: string[];
  /**
   * What its proxy reaches: `HOST`, `*.DOMAIN`, or either with `:PORT`. Without one, 80 and 443
   */
  hosts: string[];
}
export interface Snapshot {
  snapshot_id: string;
  name: string | null;
  tenant: string;
  /**
   * The instance that it was taken of, which may be gone
   */
  instance_id: string;
  /**
   * The image that the first of its ancestors started from
   */
  image: string;
  created_at: string;
}
/**
 * Its environment is left out, since that may hold secrets
 */
export interface Template {
  name: string;
  image: string;
  user: string | null;
  /**
   * Whether a request can name another user
   */
  switch_users: boolean;
  workspace: string;
  /**
   * In thousandths of a core
   */
  cpu: number;
  /**
   * In MB
   */
  memory: number;
  processes: number;
  cmds: string[][];
  agent: AgentSpec | null;
  /**
   * `default` or `none`
   */
  network: string;
  gateway: Gateway | null;
  /**
   * In seconds
   */
  idle_stop: number | null;
  /**
   * How many sandboxes are kept started and unclaimed
   */
  warm: number;
  /**
   * How many of those could be claimed now
   */
  ready: number;
}
export interface AgentSpec {
  /**
   * The command line that runs the agent
   */
  command: string | null;
  /**
   * `text`, `jsonl` or `acp`
   */
  protocol: string | null;
}
export interface JoinKey {
  key_id: string;
  tenant: string;
  labels: {
    [k: string]: string;
  };
  gateway: Gateway | null;
  max_instances: number | null;
  /**
   * Those that came from it and have not been deleted
   */
  instances: number;
  created_at: string;
  expires_at: string | null;
}
export interface SshKey {
  key_id: string;
  tenant: string;
  fingerprint: string;
  public_key: string;
  created_at: string;
}
/**
 * A file or a directory. Bytes of a name that are not UTF-8 become U+FFFD
 */
export interface Item {
  name: string;
  path: string;
  size: number;
  is_directory: boolean;
  modified_time: string;
  type: ItemType;
  /**
   * The twelve bits that `chmod` sets, in octal
   */
  mode: string;
  link_target?: string;
}
/**
 * A line that matches, or without `pattern` a file
 */
export interface Match {
  path: string;
  /**
   * From 1
   */
  line?: number;
  /**
   * Without its line end. Bytes that are not UTF-8 become U+FFFD
   */
  text?: string;
  /**
   * The line is long, so `text` is only 500 bytes around its first match
   */
  text_truncated?: boolean;
}
/**
 * A file that came with an input, as it was saved
 */
export interface Attachment {
  name: string;
  path: string;
  size: number;
  mime_type: string;
}
export interface Session {
  session_id: string | null;
  messages?: {
    [k: string]: unknown;
  }[];
}
/**
 * A file or a link in the workspace that is not as it was when the turn began
 */
export interface Change {
  path: string;
  type: ChangeKind;
}
export interface AcceptedInputs {
  text: boolean;
  images: boolean;
  files: FileLimits;
}
export interface FileLimits {
  max_file_size_mb: number;
  max_files_per_request: number;
}
export interface Turn {
  session_id: string;
  status: TurnStatus;
  prompt: string;
  result: string | null;
  error: string | null;
  warning: string | null;
  files: Attachment[];
  /**
   * In seconds since 1970
   */
  created: number;
  duration_ms: number | null;
  /**
   * If its input asked for them
   */
  changes?: Change[];
  /**
   * There may be more changes than are listed
   */
  changes_truncated?: boolean;
}
export interface Process {
  process_id: string;
  command: Command | null;
  status: ProcessStatus;
  returncode: number | null;
  /**
   * As for a command
   */
  out_of_memory?: boolean;
  /**
   * It was killed at its `timeout`
   */
  timed_out?: boolean;
}
export interface ListeningPort {
  port: number;
  /**
   * The IP address that it is bound to. Of several, one that is reachable
   */
  address: string;
  /**
   * Whether previews and the port routes reach it, which they do by loopback
   */
  reachable: boolean;
  /**
   * Null if the executor may not look into it, as with another user's
   */
  process: PortProcess | null;
  /**
   * Whether that process descends from the executor
   */
  from_executor: boolean;
}
export interface PortProcess {
  /**
   * The operating system's ID for it
   */
  pid: number;
  /**
   * As `ps` shows it, without arguments
   */
  name: string;
}
export interface Preview {
  preview_id: string;
  /**
   * A private preview's holds its secret only in the answer that made it
   */
  url: string;
  port: number;
  public: boolean;
  created_at: string;
  expires_at: string;
}
export type Reason =
  | "invalid_parameter"
  | "invalid_json"
  | "invalid_field"
  | "incomplete_body"
  | "no_launcher"
  | "no_previews"
  | "no_e2b"
  | "host_mount"
  | "invalid_public_key"
  | "invalid_path"
  | "invalid_mode"
  | "invalid_pattern"
  | "invalid_multipart"
  | "missing_file"
  | "unknown_user"
  | "cannot_switch_user"
  | "not_regular_file"
  | "parent_not_found"
  | "digest_mismatch"
  | "invalid_archive"
  | "invalid_manifest"
  | "unsafe_entry"
  | "invalid_input"
  | "too_many_files"
  | "too_many_images"
  | "file_too_large"
  | "image_too_large"
  | "websocket_required"
  | "unknown_message"
  | "program_not_found"
  | "invalid_command"
  | "invalid_cwd"
  | "invalid_frame"
  | "not_started"
  | "invalid_handshake"
  | "missing_token"
  | "invalid_token"
  | "token_expired"
  | "token_revoked"
  | "no_access"
  | "invalid_signature"
  | "invalid_join"
  | "invalid_node"
  | "unknown_key"
  | "insufficient_scope"
  | "gateway_forbidden"
  | "image_forbidden"
  | "public_forbidden"
  | "foreign_host"
  | "foreign_origin"
  | "instance_not_found"
  | "route_not_found"
  | "key_not_found"
  | "snapshot_not_found"
  | "template_not_found"
  | "preview_not_found"
  | "unknown_host"
  | "path_not_found"
  | "upload_not_found"
  | "session_not_found"
  | "process_not_found"
  | "method_not_allowed"
  | "launched_instance"
  | "not_launched"
  | "instance_failed"
  | "instance_stopped"
  | "key_reused"
  | "name_taken"
  | "ambiguous_name"
  | "too_many_revocations"
  | "too_many_previews"
  | "already_exists"
  | "not_empty"
  | "no_match"
  | "several_matches"
  | "offset_mismatch"
  | "session_busy"
  | "no_question"
  | "turn_cancelled"
  | "replaced"
  | "input_closed"
  | "no_terminal"
  | "instance_deleted"
  | "instance_lapsed"
  | "precondition_failed"
  | "wrong_tus_version"
  | "too_large"
  | "wrong_content_type"
  | "unsupported_encoding"
  | "range_not_satisfiable"
  | "expectation_failed"
  | "not_a_tunnel"
  | "instance_quota"
  | "snapshot_quota"
  | "stream_quota"
  | "join_key_full"
  | "too_many_connections"
  | "too_many_lookups"
  | "too_many_turns"
  | "too_many_processes"
  | "internal"
  | "invalid_host_yaml"
  | "is_directory"
  | "not_directory"
  | "permission_denied"
  | "no_space"
  | "read_only"
  | "already_exists"
  | "no_such_file"
  | "name_too_long"
  | "link_loop"
  | "busy"
  | "cross_device"
  | "too_many_open_files"
  | "io_error"
  | "executor_too_old"
  | "no_agent"
  | "not_supported"
  | "tunnel_lost"
  | "bad_executor_answer"
  | "refused_by_sandbox"
  | "upstream_failed"
  | "snapshot_failed"
  | "agent_failed"
  | "turn_interrupted"
  | "port_closed"
  | "port_failed"
  | "stopping"
  | "keys_unavailable"
  | "registry_unavailable"
  | "no_tunnel"
  | "no_free_stream"
  | "instance_changed"
  | "launcher_timeout"
  | "list_timeout"
  | "turn_timeout";
