import { checkKey } from './key-probe.js';
import type { StoreParts } from './store-parts.js';
import { Task, type WriteControls } from './task.js';

/**
 * A call that takes its turn among the writes to a key, and writes nothing itself. Its step returns
 * the result, or undefined if it has put the task to wait.
 */
export class KeyCall<Result> extends Task<Result> {
  readonly #parts: StoreParts;
  readonly #key: string;
  readonly #step: (task: Task, nowMs: number) => Result | undefined;

  constructor(
    parts: StoreParts,
    key: string,
    controls: WriteControls,
    step: (task: Task, nowMs: number) => Result | undefined,
  ) {
    super(controls);
    this.#parts = parts;
    this.#key = key;
    this.#step = step;
  }

  override detach(): void {
    checkKey(this.#key);
  }

  attempt(nowMs: number): void {
    const result = this.#step(this, nowMs);
    if (result !== undefined) this.#parts.path.scheduler.succeed(this, result);
  }

  finish(): never {
    throw new Error('a call that stages no record was published');
  }
}
