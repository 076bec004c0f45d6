// One session: its turns, and the stream of the one that is running.
import { signal } from "@preact/signals";
import { type Instance, isTransient, TowlineError, type TurnEvent } from "towline";
import { messageOf } from "../failures.ts";
import { pause, RETRY_MS } from "../load.ts";
import { noteRefusal } from "../login.ts";
import { hasReason } from "../sdk.ts";
import { recall, remember } from "../storage.ts";
import { asText } from "../text/format.ts";
import { apply, attachments, type Question, type Turn, withHistory } from "./turn.ts";

/** Events that come faster than this are drawn together. */
const FRAME_MS = 40;
/** Of the JSON that a tab keeps for a session. */
const MAX_REMEMBERED = 500_000;
/** These end a stream, and say nothing of how its turn went. */
const STREAM_ONLY = ["turn_superseded", "stream_quota"];

/** The sandbox replays only a session's latest turn, so the tab keeps the steps of those before. */
interface Remembered {
  turns: Turn[];
  /** When the last of them began, by the sandbox's clock. */
  created: number;
  answers: Record<string, string>;
}

export class Conversation {
  readonly turns = signal<Turn[]>([]);
  /** Why the session could not be opened. */
  readonly failure = signal<unknown>(undefined);
  readonly #instance: Instance;
  readonly #key: string;
  #kept: Remembered;
  #timer: number | undefined;

  constructor(
    instance: Instance,
    readonly id: string,
  ) {
    this.#instance = instance;
    this.#key = `session.${instance.id}.${id}`;
    this.#kept = recall(this.#key) ?? { turns: [], created: 0, answers: {} };
  }

  /** When the latest turn that is shown began. */
  get created(): number {
    return this.#kept.created;
  }

  /** Shows the session's latest turn, and follows it to its end. */
  async follow(signal: AbortSignal): Promise<void> {
    this.failure.value = undefined;
    while (!signal.aborted) {
      try {
        return await this.#followOnce(signal);
      } catch (error) {
        if (signal.aborted || (await noteRefusal(error))) return;
        if (!hasReason(error, "turn_superseded")) this.failure.value = error;
        if (!isTransient(error) && !hasReason(error, ...STREAM_ONLY)) return;
        await pause(RETRY_MS, signal);
      }
    }
  }

  async #followOnce(signal: AbortSignal): Promise<void> {
    const { sessions } = this.#instance;
    const record = await sessions.get(this.id, { signal });
    this.failure.value = undefined;
    const { turns, created } = this.#kept;
    const seen = created === record.created ? turns.pop() : undefined;
    const turn: Turn = {
      prompt: asText(record.prompt),
      files: attachments(record.files),
      status: "running",
      items: [],
    };
    // This tab left before that one ended. If it ended well, the history will bring it back.
    const hasMissed = turns.at(-1)?.status === "running";
    if (hasMissed) turns.pop();
    this.#kept.created = record.created;
    turns.push(turn);
    // A turn that has ended well brings the history with its last event.
    if (record.status !== "done" && (hasMissed || !this.turns.value.length))
      await this.#readHistory(signal);
    if (record.status === "running") this.#publish();
    await this.#read(turn, sessions.events(this.id, { signal }));
    // After a restart the sandbox has only the outcome, and this tab may have the rest.
    if (seen && seen.status === turn.status && seen.items.length > turn.items.length)
      turn.items = seen.items;
    this.#publish();
  }

  /** Resolves once the turn has started, and throws if it has not. */
  async send(prompt: string, files: File[], onProgress: (fraction: number) => void): Promise<void> {
    const options = {
      files,
      sessionId: this.id,
      onProgress: (done: number, total = 0) => onProgress(done / total),
    };
    await this.#instance.startTurn(prompt, { ...options, changes: true }).catch((error) => {
      if (!hasReason(error, "executor_too_old")) throw error;
      return this.#instance.startTurn(prompt, options);
    });
  }

  async answer(question: Question, answer: unknown): Promise<void> {
    let given = asText(answer);
    try {
      await this.#instance.sessions.answer(this.id, answer, { requestId: question.id });
    } catch (error) {
      // Someone else has answered it.
      if (!hasReason(error, "no_question")) throw error;
      given = "";
    }
    this.#kept.answers[question.id] = given;
    this.#publish();
    this.#save();
  }

  cancel(): Promise<void> {
    return this.#instance.sessions.cancel(this.id);
  }

  async #readHistory(signal: AbortSignal): Promise<void> {
    try {
      const messages = await this.#instance.sessions.messages(this.id, { signal });
      this.#kept.turns = withHistory(this.#kept.turns, messages);
    } catch (error) {
      if (!hasReason(error, "executor_too_old")) throw error;
    }
  }

  async #read(turn: Turn, events: AsyncIterable<TurnEvent>): Promise<void> {
    try {
      for await (const event of events) {
        apply(turn, { ...event });
        if (event.type === "OUTPUT")
          this.#kept.turns = withHistory(this.#kept.turns, event.session?.messages);
        this.#timer ??= setTimeout(() => this.#publish(), FRAME_MS);
      }
    } catch (error) {
      if (!(error instanceof TowlineError) || hasReason(error, ...STREAM_ONLY)) throw error;
      if (await noteRefusal(error)) throw error;
      turn.status = error.reason === "turn_cancelled" ? "cancelled" : "failed";
      turn.error = messageOf(error);
    }
  }

  #publish(): void {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    const { turns, answers } = this.#kept;
    const latest = turns.at(-1);
    if (!latest) return;
    latest.items = latest.items.map((item) =>
      item.type === "question" && answers[item.id] !== undefined
        ? { ...item, answer: answers[item.id] }
        : item,
    );
    this.turns.value = [...turns.slice(0, -1), { ...latest }];
    if (latest.status !== "running") this.#save();
  }

  #save(): void {
    let room = MAX_REMEMBERED;
    const { turns } = this.#kept;
    const tooOld = turns.findLastIndex((turn) => {
      room -= JSON.stringify(turn).length;
      return room < 0;
    });
    remember(this.#key, { ...this.#kept, turns: turns.slice(tooOld + 1) });
  }
}
